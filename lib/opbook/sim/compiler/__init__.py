"""Turns CUDA into assembly for the engine, with the host's own compiler. `pipeline.py` leads."""
