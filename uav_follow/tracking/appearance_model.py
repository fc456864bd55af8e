"""The selected target's appearance, which rates the proposals in a window and is updated online."""

import math
from typing import NamedTuple

import numpy as np

from uav_follow.geometry.arrays import Array, compute_ema_weight, normalize_rows
from uav_follow.geometry.box import Box, compute_areas, compute_centers, compute_iou
from uav_follow.tracking.candidate import Candidate, Descriptors
from uav_follow.tracking.classifiers import MIN_UNTRUNCATED_FRACTION, Classifiers, stack_features
from uav_follow.tracking.color_model import ColorModel
from uav_follow.tracking.config import TrackerConfig
from uav_follow.tracking.part_colors import PartColorModel
from uav_follow.tracking.proposals import (
    ProposalGenerator,
    Proposals,
    blend_boxes,
    compute_size_correction,
    scale_boxes,
)
from uav_follow.tracking.search_window import CellLayout, SearchWindow
from uav_follow.tracking.siamese import SiameseResponse
from uav_follow.tracking.siamese_networks import SiameseNetwork
from uav_follow.vision.appearance import AppearanceEncoder
from uav_follow.vision.patch_sampler import PatchSampler

_SELECTION_LLR = 6.0
_MAX_RELATIVE_RESPONSE = 1.3
_CROWD_SIZE_GAIN = 0.6
# Later frames match less well than the selection does, so the target's moving averages start below it.
_INITIAL_RESPONSE_RATIO = 0.75
_INITIAL_MEANS = {
    "color_similarity": 0.95,
    "initial_color_similarity": 0.95,
    "recent_similarity": 0.88,
    "initial_similarity": 0.88,
}
# A stationary box that drifts from the selection may be on an occluder, so these means then adapt slowly.
_STATIONARY_WEIGHTS = {"initial_color_similarity": 0.1, "initial_similarity": 0.1}


class TrackerModels(NamedTuple):
    """The trained parts, which hold no state of a target."""

    classifiers: Classifiers
    encoder: AppearanceEncoder
    siamese: SiameseNetwork


class SearchContext(NamedTuple):
    """The circumstances in which one window is searched."""

    # The Siamese network's response in this window, if it was run.
    siamese: SiameseResponse | None
    # Whether the target was in this window recently.
    is_local: bool
    # Whether look-alikes were seen recently, and whether one may be beside the target now.
    is_crowded: bool
    is_occlusion_likely: bool
    # Whether the target has to be re-acquired.
    is_missing: bool


class AppearanceModel:
    """Every cue is also expressed relative to its moving average on the target."""

    def __init__(self, models: TrackerModels, sampler: PatchSampler, box: Box, config: TrackerConfig) -> None:
        self._models, self._config = models, config
        self.layout = CellLayout.from_box(box)
        window = SearchWindow(sampler, box, self.layout)
        self.generator = ProposalGenerator(models.siamese, sampler, window, config)
        self.colors = ColorModel(window, window.to_cell_position(*box.center))
        self._part_colors = PartColorModel(window, window.to_cell_position(*box.center))
        proposals = self.generator.selection
        descriptors, regressed_boxes = self._describe_boxes(sampler, window, proposals.boxes)
        selected = descriptors.get_row(0)
        self._size_correction = compute_size_correction(box, regressed_boxes[0], config)
        self._initial_embedding = self._recent_embedding = selected.embedding
        self._means = _INITIAL_MEANS | {
            "response": _INITIAL_RESPONSE_RATIO * float(proposals.responses[0]),
            "siamese_logit": _INITIAL_RESPONSE_RATIO * float(proposals.siamese_logits[0]),
        }
        self.selection = Candidate(
            box, _SELECTION_LLR, _SELECTION_LLR, {}, selected, window, proposals.spectrum
        )

    def find_candidates(
        self, sampler: PatchSampler, window: SearchWindow, context: SearchContext
    ) -> list[Candidate]:
        proposals = self.generator.propose_boxes(
            sampler,
            window,
            self._means["response"],
            context.siamese,
            is_occlusion_likely=context.is_occlusion_likely,
        )
        boxes = proposals.boxes
        if not len(boxes):
            return []
        descriptors, regressed_boxes = self._describe_boxes(sampler, window, boxes)
        regressed_boxes = scale_boxes(regressed_boxes, self._size_correction)
        # If the background's colors have changed too, the cause is the illumination and not the person.
        color_weight = self.colors.compute_background_similarity(window) ** 2 if context.is_local else 1.0
        fractions_inside = np.array([sampler.compute_fraction_inside(Box(*row)) for row in boxes.tolist()])
        features = {
            **self._compute_response_features(proposals),
            **self._compute_color_features(descriptors.color_vector, color_weight),
            **self._compute_embedding_features(descriptors.embedding),
            "regression_iou": compute_iou(boxes, regressed_boxes),
            "size_change": np.abs(np.log(compute_areas(boxes) / window.box.area)),
            "is_truncated": fractions_inside < MIN_UNTRUNCATED_FRACTION,
        }
        detection_llrs, identity_llrs = self._compute_fitted_llrs(features, context)
        identity_llrs = identity_llrs + self._compute_distractor_llrs(
            descriptors, features["color_llr"], color_weight, context
        )
        if context.is_occlusion_likely and self._config.use_box_regression:
            # Unlike the Siamese network, the appearance network was trained to separate people in one outfit.
            boxes = blend_boxes(boxes, regressed_boxes, 0.0, _CROWD_SIZE_GAIN)
        feature_rows = np.array(list(features.values())).T.tolist()
        return [
            Candidate(
                Box(*box),
                float(detection_llrs[index]),
                float(identity_llrs[index]),
                dict(zip(features, feature_rows[index], strict=True)),
                descriptors.get_row(index),
                window,
                proposals.spectrum,
            )
            for index, box in enumerate(boxes.tolist())
        ]

    def update_models(
        self, target: Candidate, box: Box, distractors: list[Candidate], elapsed_s: float
    ) -> None:
        """Train on `target`, whose filtered box is `box`, with `distractors` as negatives."""
        config, positive = self._config, target.descriptors
        self.generator.update_filter(target.spectrum, target.window.to_cell_position(*box.center), elapsed_s)
        self._part_colors.update_model(
            positive.part_colors, [each.descriptors.part_colors for each in distractors], elapsed_s
        )
        weight = compute_ema_weight(elapsed_s, config.color_time_constant_s)
        self.colors.update_model(target.window, positive.color_histogram, weight)
        weight = compute_ema_weight(elapsed_s, config.template_time_constant_s)
        change = positive.embedding - self._recent_embedding
        self._recent_embedding = normalize_rows(self._recent_embedding + weight * change)

    def update_means(self, target: Candidate, weight: float, is_moving: bool) -> None:
        """Move the cues' moving averages toward their values on `target`."""
        for name, mean in self._means.items():
            if not math.isnan(value := target.features[name]):
                scale = 1.0 if is_moving else _STATIONARY_WEIGHTS.get(name, 1.0)
                self._means[name] += scale * weight * (value - mean)

    def _describe_boxes(
        self, sampler: PatchSampler, window: SearchWindow, boxes: Array
    ) -> tuple[Descriptors, Array]:
        """Return the descriptors of (N, 4) `boxes`, and the boxes that the appearance network regresses."""
        positions = np.array([window.to_cell_position(*center) for center in compute_centers(boxes).tolist()])
        histograms = self.colors.compute_histograms(window, positions)
        embeddings, regressed_boxes = self._models.encoder.encode_boxes(sampler, boxes)
        color_vectors, part_colors = (
            self.colors.normalize_histograms(histograms),
            self._part_colors.measure_colors(window, positions),
        )
        return Descriptors(embeddings, histograms, color_vectors, part_colors), regressed_boxes

    def _compute_response_features(self, proposals: Proposals) -> dict[str, Array]:
        relative_responses = proposals.responses / max(self._means["response"], 0.05)
        return {
            "response": proposals.responses,
            "relative_response": np.minimum(relative_responses, _MAX_RELATIVE_RESPONSE),
            "siamese_logit": proposals.siamese_logits,
            "siamese_change": proposals.siamese_logits - self._means["siamese_logit"],
        }

    def _compute_color_features(self, color_vectors: Array, color_weight: float) -> dict[str, Array]:
        recent, initial = self.colors.compute_similarities(color_vectors)
        change = recent - self._means["color_similarity"]
        initial_change = initial - self._means["initial_color_similarity"]
        # The LLR falls to 0 at a change that is proportional to the target's own variation.
        tolerance = 0.04 + 1.2 * (1 - self._means["color_similarity"])
        llrs = (2 + 2 * (0.6 * change + 0.4 * initial_change) / tolerance).clip(-10.0, 2.6)
        return {
            "color_similarity": recent,
            "initial_color_similarity": initial,
            "color_llr": np.maximum(llrs, color_weight * llrs),
            "background_similarity": np.full(len(recent), color_weight),
        }

    def _compute_embedding_features(self, embeddings: Array) -> dict[str, Array]:
        recent, initial = embeddings @ self._recent_embedding, embeddings @ self._initial_embedding
        return {
            "recent_similarity": recent,
            "recent_similarity_change": recent - self._means["recent_similarity"],
            "initial_similarity": initial,
            "initial_similarity_change": initial - self._means["initial_similarity"],
        }

    def _compute_fitted_llrs(self, features: dict[str, Array], context: SearchContext) -> tuple[Array, Array]:
        """Return the detection and the identity LLRs, from both classifiers where they apply."""
        config, row_count = self._config, len(features["response"])

        def classify_features(name: str) -> Array:
            log_odds = self._models.classifiers[name].compute_log_odds(
                stack_features(name, features, row_count)
            )
            return config.llr_gain * log_odds + config.llr_offset

        llrs = classify_features("candidate")
        if np.isnan(features["siamese_logit"]).all():
            return llrs, llrs
        # The network's score is noisier than the filter's where look-alikes overlap.
        weight = config.crowd_siamese_weight if context.is_occlusion_likely else 1.0
        identity_llrs = llrs + weight * np.nan_to_num(
            classify_features(f"{self._models.siamese.name}_candidate") - llrs
        )
        # The network suppresses a look-alike beside the target, which still needs a track.
        return np.maximum(llrs, identity_llrs), identity_llrs

    def _compute_distractor_llrs(
        self, descriptors: Descriptors, color_llrs: Array, color_weight: float, context: SearchContext
    ) -> Array:
        """Return the additional LLRs of the target to a distractor."""
        config = self._config
        # The classifiers tolerate a change of color, which is right only while the track is continuous.
        mismatch_weight = config.color_mismatch_weight * color_weight * context.is_missing
        llrs = mismatch_weight * np.minimum(color_llrs + 1, 0)
        # Outside a crowd, the part colors would only reinforce a drift onto an occluder.
        if config.use_part_colors and context.is_crowded:
            llrs += color_weight * self._part_colors.compute_llrs(descriptors.part_colors)
        return llrs
