"""The thickness descriptors by class, and how they correlate."""

import math

import numpy as np
import pandas as pd

from hctnet_ray.reporting.canvas import INK, colour, dress, panels, to_svg
from hctnet_ray.reporting.matrices import draw_matrices
from hctnet_ray.reporting.picture import Picture
from hctnet_ray.reporting.wording import decimal


def thickness_pictures(thickness: pd.DataFrame) -> list[Picture]:
    values = thickness.drop(columns="label").astype(float).dropna(axis=1, how="all")
    values = values.rename(columns=lambda name: name.removeprefix("rnfl_"))
    if values.empty:
        return []
    by_class = {str(name): rows for name, rows in values.groupby(thickness["label"], observed=True)}
    legend = [(name, colour(index)) for index, name in enumerate(by_class)]
    figure, axes = panels(values.shape[1], min(4, values.shape[1]), 1.6, gap=0.55, below=0.15, legend=legend)
    for ax, feature in zip(axes, values.columns, strict=True):
        samples = [rows[feature].dropna() for rows in by_class.values()]
        drawn = ax.boxplot(
            samples, widths=0.6, patch_artist=True, showcaps=False, manage_ticks=False,
            medianprops={"color": INK}, flierprops={"marker": ".", "markersize": 2},
        )  # fmt: skip
        for box, (_, shade) in zip(drawn["boxes"], legend, strict=True):
            box.set(facecolor=shade, alpha=0.7, linewidth=0)
        dress(ax, feature)
        ax.set(xticks=[], xlim=(0.4, len(samples) + 0.6))
    r = values.corr().to_numpy()
    matrix = draw_matrices(
        {"Pearson's r": (r, np.nan_to_num(r))},
        list(values.columns),
        lambda v: "–" if math.isnan(v) else decimal(v),
    )
    boxes_note = "All scans. Boxes span the quartiles around the median; whiskers reach 1.5 times that span."
    matrix_note = (
        "All scans. A dash marks a correlation that is undefined, as with a feature that never varies."
    )
    return [
        Picture("thickness", "RNFL thickness by class", boxes_note, to_svg(figure)),
        Picture("thickness-correlation", "Correlation of the thickness features", matrix_note, matrix),
    ]
