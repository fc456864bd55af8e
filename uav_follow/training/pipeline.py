"""The stages of `uav-follow train`. Each keeps its result under `checkpoints/`, so that a rerun resumes."""

import dataclasses
import json
import logging
import math
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uav_follow.errors import InputFileError, OutputFileError
from uav_follow.evaluation.metrics import Score
from uav_follow.evaluation.parallel import ProgressCallback, map_in_parallel
from uav_follow.evaluation.recordings import RecordingEntry
from uav_follow.evaluation.run import score_trackers
from uav_follow.geometry.arrays import Array
from uav_follow.models.catalog import MODELS
from uav_follow.models.tracker_weights import (
    CLASSIFIER_FILE,
    SUBDIRECTORY,
    get_weights_directory,
    read_published_nanotrack,
)
from uav_follow.sources.file_io import read_json_object, write_atomically, write_text
from uav_follow.tracking.classifiers import Classifiers, format_classifiers, load_classifiers
from uav_follow.tracking.follow import FollowTracker, load_models
from uav_follow.training.classifier import create_initial_classifiers, fit_classifier
from uav_follow.training.crops import CropJob, extract_crops, read_arrays
from uav_follow.training.episodes import EpisodeJob, run_episodes
from uav_follow.training.networks import NETWORK_FILES, NetworkJob, train_network
from uav_follow.training.optimization import select_device
from uav_follow.training.settings import TrainingSettings
from uav_follow.training.simulation import create_simulated_recordings

REPORT_FILE = "training.json"
TRACKER_NAMES = ("follow", "follow-nano")
_MIN_CROPS_PER_RECORDING = 12
_MIN_FRAMES_PER_RECORDING = 100
_FOLD_COUNT = 2

_log = logging.getLogger(__name__)


class TrainingRun:
    """Trains on `training`, scores on `validation`, and makes `output_directory` a model directory."""

    def __init__(
        self,
        training: list[RecordingEntry],
        validation: list[RecordingEntry],
        output_directory: Path,
        settings: TrainingSettings,
        job_count: int,
    ) -> None:
        read_published_nanotrack()
        if len({entry.scene for entry in training}) < _FOLD_COUNT or not validation:
            raise InputFileError(
                f"the split needs at least {_FOLD_COUNT} training scenes and one for validation"
            )
        if (output_directory / SUBDIRECTORY).exists():
            raise OutputFileError(
                f"{output_directory / SUBDIRECTORY} exists; choose another --out, or remove it"
            )
        self._settings, self._job_count, self._output_directory = settings, job_count, output_directory
        self.checkpoint_directory = output_directory / "checkpoints"
        self._weights_directory = self.checkpoint_directory / SUBDIRECTORY
        self._initial_directory = get_weights_directory()
        self._random = np.random.default_rng(settings.seed)
        self._validation = self._draw_subset(validation, settings.validation_count)
        self._real = self._draw_subset(training, max(settings.crop_count // _MIN_CROPS_PER_RECORDING, 8))
        self._simulated = create_simulated_recordings(settings.simulated_count)
        scenes = [
            str(scene)
            for entries in (self._real, self._simulated)
            for scene in self._random.permutation(sorted({entry.scene for entry in entries}))
        ]
        self._fold_directories = {
            scene: self.checkpoint_directory / f"fold{index % _FOLD_COUNT}"
            for index, scene in enumerate(scenes)
        }
        self._description = {
            "settings": dataclasses.asdict(settings),
            "training": [entry.name for entry in self._real],
            "validation": [entry.name for entry in self._validation],
        }
        self._claim_checkpoint_directory()

    def run_stages(self) -> dict[str, Any]:
        """Run the stages that remain, and return the report with the scores before and after."""
        _log.info("training on %s with %d recordings", select_device(), len(self._real))
        before = self._score_weights("before", self._initial_directory)
        self.train_networks(self.extract_crops())
        report = self._description | {"before": before} | self._select_classifiers(self.fit_classifiers())
        write_text(self._weights_directory / REPORT_FILE, json.dumps(report, indent=1))
        for file in (file for model in MODELS.values() for file in model.files if file.path.is_file()):
            destination = self._output_directory / file.name
            if not destination.exists():
                destination.parent.mkdir(exist_ok=True)
                shutil.copyfile(file.path, destination)
        self._weights_directory.rename(self._output_directory / SUBDIRECTORY)
        shutil.rmtree(self.checkpoint_directory)
        return report

    def extract_crops(self) -> list[CropJob]:
        _log.info("extracting crops")
        entries = [*self._real, *self._simulated]
        # Crowds take several quotas, and short recordings less than one.
        quota = max(round(self._settings.crop_count / (1.5 * len(entries))), _MIN_CROPS_PER_RECORDING)
        jobs = [
            CropJob(entry, quota, self.checkpoint_directory / f"crops{index}.npz")
            for index, entry in enumerate(entries)
        ]
        map_in_parallel(extract_crops, jobs, self._job_count, "recordings")
        return jobs

    def train_networks(self, crops: list[CropJob]) -> None:
        """Train each network on all scenes and, with half the steps, without each fold of scenes."""
        _log.info("training the networks")
        initial_directory = None if self._settings.from_scratch else self._initial_directory
        directories = [self._weights_directory, *sorted(set(self._fold_directories.values()))]
        step_fractions = [1.0, *[1 / _FOLD_COUNT] * _FOLD_COUNT]
        core_count = self._job_count / (len(NETWORK_FILES) * sum(step_fractions))
        jobs = [
            NetworkJob(
                directory,
                file_names,
                [job for job in crops if self._get_fold_directory(job.entry) != directory],
                self._settings,
                step_fraction,
                initial_directory,
                math.ceil(step_fraction * core_count),
            )
            for file_names in NETWORK_FILES
            for directory, step_fraction in zip(directories, step_fractions, strict=True)
        ]
        map_in_parallel(train_network, jobs, self._job_count, "networks")

    def fit_classifiers(self) -> Classifiers:
        """Alternate between running the tracker and refitting to the states that it reaches (DAgger)."""
        settings = self._settings
        classifiers = (
            create_initial_classifiers()
            if settings.from_scratch
            else load_classifiers(self._initial_directory)
        )
        rounds: list[dict[str, Array]] = []
        for index in range(settings.classifier_rounds):
            _log.info("fitting the classifiers, round %d of %d", index + 1, settings.classifier_rounds)
            rounds.append(self._collect_samples(index, classifiers))
            # The other classifiers' inputs depend on the candidate classifiers that produced them, so the
            # last round keeps the candidate classifiers.
            is_last = index == settings.classifier_rounds - 1
            classifiers = classifiers | {
                name: fit_classifier(
                    name,
                    np.vstack(
                        [each[name] for each in (rounds if name.endswith("candidate") else rounds[-2:])]
                    ),
                    previous,
                )
                for name, previous in classifiers.items()
                if not (is_last and name.endswith("candidate"))
            }
        return classifiers

    def _select_classifiers(self, refitted: Classifiers) -> dict[str, Any]:
        """Store the classifiers that score best with the new networks. Return their label and scores.

        Refitting is worse on few scenes, and on scenes that the initial networks were trained on.
        """
        path, options = self._weights_directory / CLASSIFIER_FILE, {"refitted": refitted}
        if not self._settings.from_scratch:
            options["initial"] = load_classifiers(self._initial_directory)
        scores = {}
        for label, classifiers in options.items():
            write_text(path, format_classifiers(classifiers))
            scores[label] = self._score_weights(f"{label}_classifiers", self._weights_directory)
        best = max(scores, key=lambda label: summarize_scores(scores[label]))
        write_text(path, format_classifiers(options[best]))
        return {"classifiers": best, "after": scores[best]}

    def _collect_samples(self, round_index: int, classifiers: Classifiers) -> dict[str, Array]:
        """Run episodes on each scene with the networks that were trained without it (cross-fitting)."""
        path = self.checkpoint_directory / f"samples{round_index}.npz"
        # An earlier release's checkpoint may lack a classifier.
        if not (path.is_file() and read_arrays(path).keys() >= classifiers.keys()):
            frame_count, seed = self._settings.classifier_frames, (self._settings.seed, round_index)
            count = max(frame_count // _MIN_FRAMES_PER_RECORDING, 1)
            real = [
                self._real[index]
                for index in np.random.default_rng(seed).permutation(len(self._real))[:count]
            ]
            entries = [*real, *self._simulated]
            budget = frame_count // (2 * len(entries)) + 1
            jobs = [
                EpisodeJob(
                    entry,
                    self._get_fold_directory(entry),
                    classifiers,
                    budget // 2 + 1 if entry.is_simulated else budget,
                    (*seed, index),
                )
                for index, entry in enumerate(entries)
            ]
            results = map_in_parallel(run_episodes, jobs, self._job_count, "recordings")
            with write_atomically(path) as temporary_path:
                np.savez(
                    temporary_path,
                    **{name: np.vstack([each[name] for each in results]) for name in classifiers},
                )
        return read_arrays(path)

    def _score_weights(self, label: str, weights_directory: Path) -> dict[str, Any]:
        path = self.checkpoint_directory / f"scores_{label}.json"
        if not path.is_file():
            _log.info("scoring on %d validation recordings (%s)", len(self._validation), label)
            score_recording = partial(_score_recording, weights_directory)
            results = map_in_parallel(score_recording, self._validation, self._job_count, "recordings")
            means = {
                name: Score.aggregate(row[name] for rows in results for row in rows) for name in TRACKER_NAMES
            }
            scores = {name: {"auc": mean.auc, "wrong": mean.wrong} for name, mean in means.items()}
            # The report's top-level scores are those of `follow-nano`.
            write_text(path, json.dumps(scores["follow-nano"] | scores))
        return read_json_object(path)

    def _get_fold_directory(self, entry: RecordingEntry) -> Path:
        """Return the directory of the networks that were trained without the scene of `entry`."""
        return self._fold_directories[entry.scene]

    def _draw_subset(self, entries: list[RecordingEntry], max_count: int) -> list[RecordingEntry]:
        return [entries[index] for index in sorted(self._random.permutation(len(entries))[:max_count])]

    def _claim_checkpoint_directory(self) -> None:
        """Record this run's options, or check them against those of the run that is being resumed."""
        path = self.checkpoint_directory / REPORT_FILE
        if not self.checkpoint_directory.exists():
            write_text(path, json.dumps(self._description))
        elif path.is_file() and read_json_object(path) == self._description:
            _log.info("resuming from %s", self.checkpoint_directory)
        else:
            raise OutputFileError(
                f"{self.checkpoint_directory} is not from a run with these datasets and settings; "
                "choose another --out, or remove it"
            )


def summarize_scores(scores: dict[str, Any]) -> float:
    """Return one number for a report's `before` or `after`: the trackers' AUC less their wrong fraction."""
    return sum(scores[name]["auc"] - scores[name]["wrong"] for name in TRACKER_NAMES)


def _score_recording(
    weights_directory: Path, entry: RecordingEntry, _: ProgressCallback
) -> list[dict[str, Score]]:
    cv2.setNumThreads(1)
    factories = {
        name: partial(FollowTracker, load_models(name == "follow-nano", weights_directory))
        for name in TRACKER_NAMES
    }
    return [score_trackers(factories, sequence) for sequence in entry.load().select_sequences()]
