"""The parts of the GPU kit. gpu_bench.py runs each as a process of its own."""
