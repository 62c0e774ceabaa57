"""The import path of the QRNN scan's original."""
