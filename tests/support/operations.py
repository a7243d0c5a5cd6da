"""Operations as users write them."""

from dataclasses import replace

from ffcv_pipeline.pipeline import AllocationQuery, Compiler, Operation


class Calls(Operation):
    """Plain Python: `function(batch)`."""

    def __init__(self, function):
        self.function = function

    def declare_state_and_memory(self, previous_state):
        return replace(previous_state, jit_mode=False), None

    def generate_code(self):
        return lambda batch, memory: self.function(batch)


class ParallelInvert(Operation):
    def declare_state_and_memory(self, previous_state):
        return replace(previous_state, jit_mode=True), AllocationQuery(previous_state.shape, previous_state.dtype)

    def generate_code(self):
        parallel_range = Compiler.get_iterator()

        def invert(images, memory):
            for i in parallel_range(len(images)):
                source, target = images[i].ravel(), memory[i].ravel()
                for j in range(len(source)):
                    target[j] = 255 - source[j]
            return memory

        invert.is_parallel = True
        return invert
