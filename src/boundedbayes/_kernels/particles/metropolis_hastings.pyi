from boundedbayes._kernels.particles.programs import ProgramSampler

class SubtreeSampler:
    def __init__(self, sampler: ProgramSampler, segment_count: int) -> None: ...
