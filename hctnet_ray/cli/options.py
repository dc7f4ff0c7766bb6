"""The arguments and flags that several commands take."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hctnet_ray.errors import InputError

if TYPE_CHECKING:
    from hctnet_ray.config.study import StudySettings

Data = Annotated[
    str, Argument(help="A folder of scans, or a table with the columns image, label and patient.")
]
StudyFolder = Annotated[str, Argument(metavar="DIR", help="A study's folder or s3:// address.")]
Out = Annotated[
    str, Option(metavar="DIR", help="The study's folder or s3:// address. The same command again resumes it.")
]
Preset = Annotated[str | None, Option(metavar="paper|default|small", help="The model and recipe.")]
Config = Annotated[str | None, Option(metavar="FILE.yaml", help="A study file. Flags win over it.")]
Methods = Annotated[
    str | None, Option(metavar="A,B", help="Built-in names, timm:NAME or package.module:factory.")
]
Folds = Annotated[int | None, Option(metavar="K", help="Number of folds; 5 unless set.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Most epochs to train.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds the splits and the trainings.")]
Repeats = Annotated[int | None, Option(metavar="N", help="Trainings of each fold, with different seeds.")]
GpusPerRun = Annotated[
    float | None, Option(metavar="X", help="GPUs for each run: a share, several, or 0 for the CPU.")
]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Any setting, such as train.lr=1e-3.")
]
Final = Annotated[bool, Option("--final", help="Also train the best method on all patients.")]
FinalMethod = Annotated[str | None, Option(metavar="LABEL", help="As --final, for this method.")]
InitFrom = Annotated[
    str | None, Option(metavar="STUDY", help="Fine-tune that study's network, with a new head.")
]
IndependentIds = Annotated[
    bool | None, Option("--independent-ids", help="The data numbers its patients apart from the study's.")
]
Metric = Annotated[str | None, Option(metavar="oa|os|op", help="The metric of the verdict.")]
Reference = Annotated[str | None, Option(metavar="LABEL", help="Compare every method with this one only.")]
Positive = Annotated[str | None, Option(metavar="CLASS", help="The positive one of two classes.")]


def assigned(assignments: list[str] | None) -> dict[str, Any]:
    from hctnet_ray.config.study_file import parse_assignment

    return dict(map(parse_assignment, assignments or ()))


def settings_for(config: str | None, flags: dict[str, Any], *read: str) -> "StudySettings":
    """A study file may hold anything, but a flag must be one of those that the command reads."""
    from hctnet_ray.study.options import settings_from

    settings = settings_from(config=config, methods="handcrafted-mlp", settings=flags)
    if idle := [key for key in flags if not key.startswith(read)]:
        raise InputError(f"{idle[0]} has no effect on this command, which reads {' and '.join(read)}.")
    return settings
