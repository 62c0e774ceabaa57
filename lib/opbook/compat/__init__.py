"""The original projects' import paths. Put `opbook.compat.` in front of yours."""
