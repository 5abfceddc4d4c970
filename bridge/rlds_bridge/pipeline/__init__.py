"""The stages that a sample flows through, in NumPy alone. `stream.py` puts them in a row.

config -> order -> samples -> fetch -> decode -> transforms -> batch
"""
