"""The list of scenarios, in the order of the matrix's rows."""

from benchmarks.detection import (
    estimated_groups,
    group_harms,
    healthy_systems,
    lender,
    model_harms,
    public_data,
    stages_and_rankings,
    validation,
)
from benchmarks.detection.scenario import Scenario


def _list_generators(module):
    return [function for name, function in vars(module).items() if name.startswith("generate_")]


_HARM_GENERATORS = [
    *_list_generators(group_harms),
    *_list_generators(model_harms),
    *stages_and_rankings.HARM_GENERATORS,
    *validation.HARM_GENERATORS,
    lender.generate_feature_20_percent_higher,
    lender.generate_feature_half_missing,
    lender.generate_retrained_model_supplied,
    lender.generate_overconfident_model,
]
_HEALTHY_GENERATORS = [
    lender.generate_plain_lender,
    *_list_generators(healthy_systems),
    *stages_and_rankings.HEALTHY_GENERATORS,
    *validation.HEALTHY_GENERATORS,
]

SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        *(Scenario(generate, is_healthy=False) for generate in _HARM_GENERATORS),
        *(Scenario(generate, is_healthy=True) for generate in _HEALTHY_GENERATORS),
        Scenario(public_data.generate_adult_random_split, is_healthy=True, max_size=24_000, public_data="adult"),
        Scenario(public_data.generate_german_credit_random_split, is_healthy=True, max_size=500, public_data="german"),
        *(
            Scenario(generate, generate is estimated_groups.generate_estimated_race_no_gap, public_data="voters")
            for generate in _list_generators(estimated_groups)
        ),
    )
}
