# What llama.cpp's convert_hf_to_gguf.py needs. `berth pull` installs it on first use.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - transformers=4.57.6
  - sentencepiece=0.2
  - protobuf
