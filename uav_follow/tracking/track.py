"""The track of the target or of one distractor."""

from uav_follow.geometry.arrays import compute_ema_weight, normalize_rows
from uav_follow.tracking.candidate import Candidate
from uav_follow.vision.box_filter import BoxKalmanFilter

# A track with fewer hits may be clutter.
MIN_CONFIRMED_HIT_COUNT = 3
# Boxes that overlap more than the first cover one person, and less than the second two people.
DUPLICATE_IOU, DISJOINT_IOU = 0.2, 0.1
_MIN_LOOKALIKE_LLR = -1.0
_MAX_EXCLUDED_PRIOR = -5.0
_APPEARANCE_TIME_CONSTANT_S = 0.5
# A candidate this far below its track's LLR is partly occluded, and has twice the position error.
_DOUBLE_NOISE_LLR_DROP = 3.0


class Track:
    """The log odds that a distractor is the real target have a part from its path and one from appearance."""

    def __init__(
        self, candidate: Candidate, prior_log_odds: float = 0.0, appearance_log_odds: float = 0.0
    ) -> None:
        self.motion = BoxKalmanFilter(candidate.box)
        # Moving averages over the track's candidates.
        self.embedding, self.color_vector = (
            candidate.descriptors.embedding,
            candidate.descriptors.color_vector,
        )
        self.detection_llr, self.identity_llr = candidate.detection_llr, candidate.identity_llr
        self.prior_log_odds, self.appearance_log_odds = prior_log_odds, appearance_log_odds
        # The candidate assigned in the current frame.
        self.candidate: Candidate | None = candidate
        self.hit_count = 1
        self.age_s = self.time_since_hit_s = 0.0
        # Whether the track shares one candidate with an overlapping track.
        self.is_merged = False
        # The number of frames in which this track and the target had disjoint candidates.
        self.separate_hit_count = 0

    @property
    def target_log_odds(self) -> float:
        """The log odds that this track is the target, against the current target track."""
        return self.prior_log_odds + self.appearance_log_odds

    @property
    def is_excluded(self) -> bool:
        """Whether it was seen where the target could not have been, which no similarity outweighs."""
        return self.prior_log_odds < _MAX_EXCLUDED_PRIOR

    @property
    def is_confirmed(self) -> bool:
        return self.hit_count >= MIN_CONFIRMED_HIT_COUNT

    @property
    def is_separate(self) -> bool:
        """Whether it was seen apart from the target, so that it is no duplicate track."""
        return self.separate_hit_count >= 2

    @property
    def is_lookalike(self) -> bool:
        return self.is_separate and self.detection_llr > _MIN_LOOKALIKE_LLR

    def apply_candidate(self, candidate: Candidate, elapsed_s: float) -> None:
        """Correct the track with a candidate that it shares with no other."""
        llr_drop = max(self.detection_llr - candidate.detection_llr, 0.0)
        self.motion.correct(*candidate.box.center, noise_scale=1.0 + llr_drop / _DOUBLE_NOISE_LLR_DROP)
        weight = max(compute_ema_weight(elapsed_s, _APPEARANCE_TIME_CONSTANT_S), 1 / self.hit_count)
        self.embedding = normalize_rows(
            self.embedding + weight * (candidate.descriptors.embedding - self.embedding)
        )
        self.color_vector = normalize_rows(
            self.color_vector + weight * (candidate.descriptors.color_vector - self.color_vector)
        )
        self.identity_llr += weight * (candidate.identity_llr - self.identity_llr)
        self.detection_llr += weight * (candidate.detection_llr - self.detection_llr)
