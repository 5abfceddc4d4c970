"""Every built-in recipe and mix beside Octo's and OpenVLA's own loaders.

layouts.py is the table of keys, inputs.py makes episodes from it, and ask.py saves in answers/ what the peers make
of those. The tests need neither peer.

`rlds_bridge.ports` is held against OpenVLA-OFT and openpi in the same way, with port_layouts.py, ask_oft.py and
ask_openpi.py.
"""
