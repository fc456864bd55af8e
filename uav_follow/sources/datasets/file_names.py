"""The names of the files that the dataset readers open, which no output may replace. Case is ignored."""

import re
from pathlib import Path

# Regular expressions. OTB numbers the files of several targets.
GROUND_TRUTH_PATTERN = r"groundtruth\.txt"
OTB_GROUND_TRUTH_PATTERN = r"groundtruth_rect([._]\d+)?\.txt"
UAVDT_GROUND_TRUTH_PATTERN = r".*_gt\.txt"
LABEL_PATTERN = r".*\.(label|tag)"

MOT_GROUND_TRUTH = "gt.txt"
MOT_CLASS_NAMES = "labels.txt"
MOT_SETTINGS = "seqinfo.ini"
GOT10K_SETTINGS = "meta_info.ini"
VOT_SETTINGS = "sequence"
UAV123_CONFIG = "configSeqs.m"
DESCRIPTION = "nlp.txt"
SEQUENCE_LIST = "list.txt"
ATTRIBUTE_TABLE = "attributes.csv"
ANTI_UAV_LABELS_BY_MODALITY = {
    "infrared": ("IR_label.json", "infrared.json"),
    "visible": ("RGB_label.json", "visible.json"),
}
LASOT_LISTS_BY_SPLIT = {"test": "testing_set.txt", "train": "training_set.txt"}
LASOT_ATTRIBUTES_BY_FILE = {"full_occlusion.txt": "full occlusion", "out_of_view.txt": "out of view"}

# Directories with one NAME.txt per sequence, directly or one level down.
ANNOTATION_DIRECTORIES = ("anno", "annos")
ATTRIBUTE_DIRECTORY, ABSENCE_DIRECTORY, DESCRIPTION_DIRECTORY = _TOOLKIT_DIRECTORIES = (
    "att",
    "absent",
    "nlp",
)

_NAMES = (
    *(MOT_GROUND_TRUTH, MOT_CLASS_NAMES, MOT_SETTINGS, GOT10K_SETTINGS, VOT_SETTINGS, UAV123_CONFIG),
    *(DESCRIPTION, SEQUENCE_LIST, ATTRIBUTE_TABLE, *LASOT_LISTS_BY_SPLIT.values(), *LASOT_ATTRIBUTES_BY_FILE),
    *(name for names in ANTI_UAV_LABELS_BY_MODALITY.values() for name in names),
)
_PATTERNS = (GROUND_TRUTH_PATTERN, OTB_GROUND_TRUTH_PATTERN, UAVDT_GROUND_TRUTH_PATTERN, LABEL_PATTERN)
_NAME_PATTERN = re.compile("|".join((*_PATTERNS, *map(re.escape, _NAMES))), re.IGNORECASE)


def is_annotation_file(path: Path) -> bool:
    """Return whether a dataset reader would open the file at the absolute `path`."""
    directory_names = {name.lower() for name in path.parts[-3:-1]}
    return bool(_NAME_PATTERN.fullmatch(path.name)) or (
        path.suffix.lower() == ".txt"
        and not directory_names.isdisjoint(ANNOTATION_DIRECTORIES + _TOOLKIT_DIRECTORIES)
    )
