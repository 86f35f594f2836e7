#!/bin/sh
# Prints the llama.cpp backend for this machine's GPU.
if [ "$(uname)" = Darwin ]; then
    echo metal
elif nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo cuda
elif grep -qsE '^0x(1002|8086|10de)$' /sys/class/drm/renderD*/device/vendor; then
    echo vulkan # AMD, Intel, or NVIDIA with another driver.
else
    echo cpu
fi
