"""`memory`: one budget for the whole job. docs/memory.md describes the method."""
