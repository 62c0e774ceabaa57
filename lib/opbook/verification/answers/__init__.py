"""`opbook check`: holds answers in KernelBench's format to their problem. See docs/answers.md."""
