"""Draw speed.svg from the loader's table in performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

here = Path(__file__).parent
table = (here / "performance.md").read_text().split("| Set-up | samples/s")[1].split("\n\n")[0]
rates = {
    name.replace("`", ""): int(rate.replace(",", ""))
    for name, rate in re.findall(r"^\| (.+?) \| ([\d,]+) \|", table, re.M)
}
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed"})
figure, axes = plt.subplots(figsize=(8, 2.4), layout="constrained")
colours = ["#9aa0a6" if name in ("Octo", "Decode floor") else "#2563eb" for name in rates]
axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), padding=3)
axes.set(xlabel="Samples a second on two cores, with Octo's pretraining settings")
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(here / "speed.svg", metadata={"Date": None})
