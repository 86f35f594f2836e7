"""Programs that network.py runs inside its namespaces. Each ends when its standard input does."""

import contextlib
import queue
import socket
import sys
import threading
import time

# From <linux/if_packet.h> and <linux/if_ether.h>.
SOL_PACKET, PACKET_VNET_HDR, ETH_P_ALL = 263, 15, 3


def start(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


def pour(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def connect_through(outer, port):
    with outer, contextlib.suppress(OSError), socket.socket() as inner:
        inner.connect(("127.0.0.1", port))
        for end in (outer, inner):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start(pour, outer, inner)
        pour(inner, outer)


def door(descriptor, port):
    """Leads from a listening socket of the test's namespace to a loopback port in this one."""
    listener = socket.socket(fileno=int(descriptor))

    def accept():
        while True:
            start(connect_through, listener.accept()[0], int(port))

    start(accept)


def tap(interface):
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # A veth leaves checksums and segmentation undone, and this header says so.
    end.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    end.bind((interface, ETH_P_ALL))
    return end


def hold_back(source, sink, seconds):
    frames = queue.SimpleQueue()

    def receive():
        while True:
            frame = source.recv(1 << 17)
            frames.put((time.monotonic() + seconds, frame))

    def send():
        while True:
            due, frame = frames.get()
            time.sleep(max(0, due - time.monotonic()))
            with contextlib.suppress(OSError):  # The wire is cut, or full.
                sink.send(frame)

    start(receive)
    start(send)


def delay(left, right, seconds):
    """Passes frames between two interfaces, late. Not every kernel has netem."""
    ends = tap(left), tap(right)
    hold_back(*ends, float(seconds))
    hold_back(*reversed(ends), float(seconds))


if __name__ == "__main__":
    {"door": door, "delay": delay}[sys.argv[1]](*sys.argv[2:])
    print("ready", flush=True)
    sys.stdin.read()
