"""The decoder for CPUs with AVX-512, which takes one MCU in each vector lane."""
