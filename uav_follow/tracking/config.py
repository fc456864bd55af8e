"""The tracker's tuned thresholds, and the switches of the ablation benchmark."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TrackerConfig:
    """LLR is a log-likelihood ratio in nats."""

    # Search.
    # Between two searches, the Siamese network alone continues an unambiguous track.
    max_search_interval_s: float = 0.21
    # Between two runs of that network, template matching continues it.
    max_network_interval_s: float = 0.11
    min_patch_correlation: float = 0.8
    global_search_delay_s: float = 0.3

    # Evidence.
    # The classifiers' log odds are mapped to the scale of the identity thresholds, on which the target has 7.
    llr_gain: float = 1.3
    llr_offset: float = 1.8
    # Up to the first LLR a candidate may be clutter, from the second it is a close match, and from the third
    # it identifies the target.
    max_clutter_llr: float = 2.0
    min_match_llr: float = 3.0
    min_confident_llr: float = 4.5
    # The weight of a color mismatch at re-acquisition, in addition to the classifier's.
    color_mismatch_weight: float = 1.5
    # The weight of the Siamese classifier against the other one while a look-alike is near.
    crowd_siamese_weight: float = 0.4

    # Box estimation.
    # Above this logit, the Siamese network's box outweighs the filter's peaks and the previous size.
    min_leading_logit: float = 0.7
    size_time_constant_s: float = 0.1
    growth_time_constant_s: float = 1.0
    # A slow target's box grows at half the rate when the network's logit is this far below its mean.
    size_logit_drop: float = 1.0
    # The logit that a box loses for each unit of change in its log width and log height.
    size_change_penalty: float = 3.0
    crowd_size_time_constant_s: float = 1.0
    # The exponent of the ratio between the selection's size and the size that a network regresses for it.
    selection_size_exponent: float = 0.6

    # Identity.
    # The bonus for continuing the track of a moving target that has no look-alike near it.
    continuation_log_odds: float = 2.0
    # Two close matches make the scene a crowd. The filter learns to suppress a crowd in one outfit, so this
    # many people with the target's colors or embedding count too.
    min_crowd_count: int = 3
    min_crowd_color_llr: float = 1.0
    min_crowd_similarity: float = 0.88
    crowd_timeout_s: float = 12.0
    # In a crowd, the Siamese network leads again this long after the last adjacent look-alike.
    neighbor_timeout_s: float = 0.3
    # In a crowd, a switch needs these log odds from appearance alone, and twice as much in total.
    min_switch_log_odds: float = 2.0
    min_identity_probability: float = 0.8

    # Model update.
    update_period_s: float = 0.19
    changing_update_period_s: float = 0.06
    min_update_probability: float = 0.95
    # A poor match that is faster than a walker, in box sizes per second, is a changing target. A slower one
    # may be an occluder or a passing person.
    min_changing_speed: float = 2.0
    min_fast_update_llr: float = 0.5
    # For the Siamese template and the embedding.
    template_time_constant_s: float = 1.1
    recent_template_weight: float = 0.35
    color_time_constant_s: float = 4.0
    statistics_time_constant_s: float = 2.0

    # Output.
    min_reported_confidence: float = 0.5
    lost_timeout_s: float = 6.5
    out_of_view_timeout_s: float = 0.5

    # Ablation switches.
    use_camera_motion: bool = True
    use_distractor_tracks: bool = True
    use_part_colors: bool = True
    use_model_update: bool = True
    use_box_regression: bool = True
    use_global_search: bool = True

    def adapt_to_compact_network(self) -> "TrackerConfig":
        """That network's boxes are too noisy for the priors on size, and for leading in a crowd."""
        return replace(
            self,
            size_logit_drop=math.inf,
            size_change_penalty=0.0,
            growth_time_constant_s=math.inf,
            neighbor_timeout_s=math.inf,
        )
