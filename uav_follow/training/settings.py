"""The settings of a training run. Importing them needs no PyTorch."""

from dataclasses import dataclass

from uav_follow.parameters import Parameters, parameter


@dataclass(frozen=True)
class TrainingSettings(Parameters):
    """The defaults suit two CPU cores."""

    seed: int = parameter(0, "The seed of the split, the samples and the initial weights.", limits=(0, 2**31))
    from_scratch: bool = parameter(
        False, "Start from the publisher's NanoTrack and random weights, not from the current tracker."
    )
    crop_count: int = parameter(
        5000, "The approximate number of stored crops, 0.4 MB each.", limits=(10, 10**6)
    )
    simulated_count: int = parameter(
        12, "The number of simulated scenes added to the training data.", limits=(0, 1000)
    )
    siamese_steps: int = parameter(1500, "Optimizer steps for NanoTrack.", limits=(1, 10**7))
    siamese_batch_size: int = parameter(8, "Template and search pairs per step.", limits=(1, 1024))
    siamese_learning_rate: float = parameter(
        3e-4, "The peak rate, relative to each tensor's scale.", limits=(0.0, 1.0)
    )
    compact_steps: int = parameter(3000, "Optimizer steps for the compact network.", limits=(1, 10**7))
    compact_batch_size: int = parameter(16, "Template and search pairs per step.", limits=(1, 4096))
    compact_learning_rate: float = parameter(2e-4, "The peak learning rate.", limits=(0.0, 1.0))
    appearance_steps: int = parameter(4000, "Optimizer steps for the appearance network.", limits=(1, 10**7))
    appearance_batch_size: int = parameter(32, "Anchor crops per step.", limits=(4, 4096))
    appearance_learning_rate: float = parameter(2e-4, "The peak learning rate.", limits=(0.0, 1.0))
    classifier_rounds: int = parameter(
        3, "Rounds of running the tracker and refitting its classifiers.", limits=(2, 100)
    )
    classifier_frames: int = parameter(
        8000, "The approximate number of frames run per round.", limits=(10, 10**8)
    )
    validation_count: int = parameter(
        20, "The maximum number of validation recordings scored.", limits=(1, 10**6)
    )
