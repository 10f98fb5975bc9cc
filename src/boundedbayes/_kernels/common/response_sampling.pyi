from boundedbayes._core.array_types import Array, Floats, Keys

class ResponseSampler:
    @property
    def agent_count(self) -> int: ...
    def __new__(
        cls,
        keys: Keys,
        stream: int,
        outputs: dict[str, Array],
        *,
        choose_mode: bool = False,
        lapse: Floats | None = None,
        lapse_yes: Floats | None = None,
        samples: Floats | None = None,
        item_count: int = 0,
        observed_responses: Array | None = None,
        temperature: Floats | None = None,
        perseveration: Floats | None = None,
        previous_responses: Array | None = None,
    ) -> ResponseSampler: ...
    def sample_responses(self, predictive: Floats) -> None: ...
