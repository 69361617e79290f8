"""Arguments and flags that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Sweep = Annotated[str | None, typer.Argument(metavar="SWEEP", help="A name or id. Default: the latest.")]
Dim = Annotated[list[str] | None, typer.Option(metavar="NAME=N,...", help="Values for a named size. Repeatable.")]
Shape = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="SHAPE", help="An input's shape: x[1,3,224,224] or x:1x3x224x224. Repeatable."),
]


Input = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]FILE", help="Real samples: .npy, .npz, a folder of those or of pictures, or text. Repeatable."
    ),
]
Tokenizer = Annotated[
    str | None, typer.Option(metavar="T", help="For text: a tokenizer.json, its folder, or hf:OWNER/REPO.")
]
Preprocess = Annotated[
    str | None,
    typer.Option(metavar="P", help="For pictures: a preprocessor_config.json, its folder, or hf:OWNER/REPO."),
]
Fill = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=RULE", help="normal, uniform:LOW..HIGH, constant:VALUE or count:START. Repeatable."),
]


def axis(help: str, metavar: str = "N,...") -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help)
    return option


Provider = Annotated[list[str] | None, axis("Such as cuda, webgpu or CpuAcc. Default: the device's best.", "NAME,...")]
Machine = Annotated[list[str] | None, axis("Machines by name. Default: all that are online.", "NAME,...")]
Device = Annotated[list[str] | None, axis("Devices by kind, or by part of their name.", "DEVICE,...")]
Label = Annotated[list[str] | None, axis("Only machines with this label. Repeatable.", "KEY=VALUE")]
MaxLatency = Annotated[str | None, axis("The most that a sample or a token may take, at --percentile.", "MS")]
Percentile = Annotated[float | None, axis("The percentile that the latency limit is for. Default: 50.", "P")]
MaxMemory = Annotated[float | None, axis("The most memory, on the host and on the device.", "MB")]
MaxError = Annotated[float | None, axis("The largest relative L2 error from the fp32 reference.", "E")]
MaxAccuracyDrop = Annotated[float | None, axis("The most accuracy to lose from fp32, in percentage points.", "POINTS")]
MinCosine = Annotated[float | None, axis("The least mean cosine between its embeddings and those of fp32.", "C")]
MaxTtft = Annotated[str | None, axis("For generation: the most that the first token may take.", "MS")]
MaxKl = Annotated[float | None, axis("For generation: the largest KL divergence from fp32's logits.", "NATS")]
Rate = Annotated[
    str | None,
    axis("Samples arriving each second, so that queueing counts. `max` finds and measures the highest.", "N"),
]
Arrivals = Annotated[str | None, axis("How they arrive: poisson or paced. Default: poisson.", "KIND")]
