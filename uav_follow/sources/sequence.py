"""Tracking sequences (frames, ground truth and attributes of one target) and per-dataset conventions."""

import enum
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from uav_follow.geometry.box import Box
from uav_follow.sources.annotations import Boxes, FrameMask, create_row_count_error, has_box
from uav_follow.sources.frames import FrameSource


class Toolkit(enum.Enum):
    """The official evaluation toolkit of a dataset, which defines scoring rules and result files."""

    NONE = "none"
    GOT10K = "got10k"
    PYTRACKING = "pytracking"
    ANTI_UAV = "Anti-UAV410"
    CST = "CST Anti-UAV"
    OTB = "OTB"
    LASOT = "LaSOT"
    VOT = "VOT"


@dataclass(frozen=True)
class DatasetLayout:
    """The conventions of a dataset: toolkit, default frame rate and attribute thresholds."""

    name: str
    toolkit: Toolkit = Toolkit.NONE
    fps: float = 30.0
    # The attribute name of each column in the toolkit's `att` files.
    attribute_columns: tuple[str, ...] = ()
    # Nominal ranges of the box's area and aspect ratio, relative to the initial box.
    scale_range: tuple[float, float] = (0.5, 2.0)
    aspect_range: tuple[float, float] = (0.5, 2.0)
    # Motion is fast above fast_motion_px + fast_motion_size_fraction * sqrt(w * h) per frame.
    fast_motion_px: float = 20.0
    fast_motion_size_fraction: float = 0.0
    # Resolution is low if the box's area is below both limits; the fraction is of the image's area.
    low_resolution_area_px: float = 400.0
    low_resolution_image_fraction: float = math.inf
    # Whether a sequence has low resolution by its mean area, instead of by any one frame.
    has_mean_resolution_rule: bool = False


ATTRIBUTE_NAMES = {
    "ARC": "aspect-ratio change",
    "BC": "background clutter",
    "CDB": "complex dynamic background",
    "CM": "camera motion",
    "DBC": "dynamic background clutter",
    "DEF": "deformation",
    "FM": "fast motion",
    "FOC": "full occlusion",
    "IPR": "in-plane rotation",
    "IV": "illumination variation",
    "LO": "large occlusion",
    "LR": "low resolution",
    "LT": "long term",
    "MB": "motion blur",
    "MS": "medium size",
    "NS": "normal size",
    "OC": "occlusion",
    "OM": "object motion",
    "OPR": "out-of-plane rotation",
    "OV": "out of view",
    "POC": "partial occlusion",
    "ROT": "rotation",
    "SO": "small object",
    "SOB": "similar object",
    "SS": "small size",
    "SV": "scale variation",
    "TC": "thermal crossover",
    "TS": "tiny size",
    "VC": "viewpoint change",
}


def _expand_attribute_codes(codes: str) -> tuple[str, ...]:
    return tuple(ATTRIBUTE_NAMES[code] for code in codes.split())


def _create_anti_uav_layout(name: str, toolkit: Toolkit, codes: str) -> DatasetLayout:
    return DatasetLayout(
        name, toolkit, 25.0, _expand_attribute_codes(codes), scale_range=(0.66, 1.5), fast_motion_px=60.0
    )


_UAV123_COLUMNS = _expand_attribute_codes("SV ARC LR FM FOC POC OV BC IV VC CM SOB")

PLAIN = DatasetLayout("clip folders")
D_PTUAC = DatasetLayout(
    "D-PTUAC",
    Toolkit.PYTRACKING,
    low_resolution_area_px=22.0 * 22.0,
    low_resolution_image_fraction=0.01,
    has_mean_resolution_rule=True,
)
GOT10K = DatasetLayout("GOT-10k", Toolkit.GOT10K, 10.0)
ANTI_UAV = _create_anti_uav_layout("Anti-UAV", Toolkit.ANTI_UAV, "TC OV SV FM OC DBC TS SS MS NS")
CST = _create_anti_uav_layout("CST Anti-UAV", Toolkit.CST, "OC OV SV TC DBC CDB FM TS SS MS NS")
UAV123 = DatasetLayout("UAV123", Toolkit.OTB, 30.0, _UAV123_COLUMNS)
UAV123_10FPS = DatasetLayout("UAV123@10fps", Toolkit.OTB, 10.0, _UAV123_COLUMNS)
DTB70 = DatasetLayout(
    "DTB70", Toolkit.OTB, 30.0, _expand_attribute_codes("SV ARC OC DEF CM IPR OPR OV BC SOB MB")
)
UAVDT = DatasetLayout("UAVDT", Toolkit.OTB, 30.0, _expand_attribute_codes("BC CM OM SO IV MB SV LT LO"))
OTB = DatasetLayout("OTB", Toolkit.OTB, 30.0, _expand_attribute_codes("IV OPR SV OC DEF MB FM IPR OV BC LR"))
LASOT = DatasetLayout(
    "LaSOT",
    Toolkit.LASOT,
    attribute_columns=_expand_attribute_codes("IV POC DEF MB CM ROT BC VC SV FOC FM OV LR ARC"),
    fast_motion_px=0.0,
    fast_motion_size_fraction=0.2,
    low_resolution_area_px=1000.0,
)
VOT = DatasetLayout("VOT", Toolkit.VOT)
MOT = DatasetLayout("MOT")


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Per-frame ground truth. On each frame the target is visible, absent or unlabeled."""

    file: Path
    # The boxes as annotated. GOT-10k keeps a box on frames where the target is absent.
    annotated_boxes: Boxes
    absent: FrameMask

    @classmethod
    def from_boxes(cls, file: Path, boxes: Boxes) -> "GroundTruth":
        """Return ground truth in which the target is absent wherever it has no box."""
        return cls(file, boxes, ~has_box(boxes))

    def __len__(self) -> int:
        return len(self.absent)

    @cached_property
    def visible(self) -> FrameMask:
        return has_box(self.annotated_boxes) & ~self.absent

    @cached_property
    def boxes(self) -> Boxes:
        """The (N, 4) boxes, NaN wherever the target is not visible."""
        return np.where(self.visible[:, None], self.annotated_boxes, np.nan)

    def get_initial_box(self) -> tuple[int, Box] | None:
        """Return the index and box of the first frame with a visible target, or None."""
        index = int(self.visible.argmax())
        return (index, Box(*self.boxes[index].tolist())) if self.visible[index] else None

    def check_length(self, frame_count: int) -> None:
        if frame_count != len(self):
            raise create_row_count_error(self.file, len(self), frame_count)


@dataclass(frozen=True, eq=False)
class Sequence:
    """One target in one clip."""

    name: str
    frames: FrameSource
    ground_truth: GroundTruth | None = None
    layout: DatasetLayout = PLAIN
    has_head_boxes: bool = False
    # The dataset's own attributes, per sequence and per frame.
    attributes: tuple[str, ...] = ()
    frame_attributes: dict[str, FrameMask] = field(default_factory=dict)
    description: str = ""

    @property
    def boxes(self) -> Boxes | None:
        """The (N, 4) boxes, NaN where the target is not visible. None without ground truth."""
        return None if self.ground_truth is None else self.ground_truth.boxes

    def get_initial_box(self) -> tuple[int, Box] | None:
        return None if self.ground_truth is None else self.ground_truth.get_initial_box()
