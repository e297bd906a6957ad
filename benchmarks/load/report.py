"""The table and the chart. A ratio is the median of the ratios within each round."""

import statistics

from load.rows import GROWTH, MOST_GROWTH, ROWS

HEADING = (
    f"{'':40}{'steps/s (spread)':^48}{'CPU us/step':^22}\n"
    f"{'':40}{'baseline':>16}{'unitybridge':>16}{'grpcio echo':>16}"
    f"{'base':>8}{'ours':>7}{'echo':>7}{'ratio (quartiles)':>22}  target"
)


def median(rounds, key):
    return statistics.median(each[key] for each in rounds)


def quartiles(values):
    return statistics.quantiles(values, n=4, method="inclusive")


def ratios(over, under):
    pairs = zip(over, under, strict=True)
    return quartiles([a["rate"] * a["records"] / (b["rate"] * b["records"]) for a, b in pairs])


def row_line(row, result):
    rates, cpus = "", ""
    for part in ("base", "ours", "echo"):
        rate = cpu = ""
        if part in result:
            low, middle, high = quartiles([each["rate"] for each in result[part]])
            rate = f"{middle:,.0f} ({(high - low) / middle:3.0%})"
            cpu = f"{median(result[part], 'cpu') * 1e6:,.0f}"
        rates, cpus = f"{rates}{rate:>16}", f"{cpus}{cpu:>7}"
    low, ratio, high = ratios(result["ours"], result["base"])
    target = "" if row.target is None else f"{row.target:.3g} {_verdict(ratio >= row.target)}"
    spread = f"{ratio:.2f} ({low:.2f}-{high:.2f})"
    return f"{row.label:40}{rates} {cpus}{spread:>22}  {target}"


def growth_lines(result):
    few, many = (scene.agents for scene in GROWTH)
    costs = {
        "time, us": [1e6 / median(rounds, "rate") for rounds in result["rounds"]],
        "CPU time, us": [1e6 * median(rounds, "cpu") for rounds in result["rounds"]],
        "peak traced memory, bytes": result["bytes"],
    }
    yield f"\n{'For each agent':40}{f'{few:,} agents':>16}{f'{many:,} agents':>16}{'growth':>16}"
    for label, (small, large) in costs.items():
        growth = large / many / (small / few)
        verdict = f"at most {MOST_GROWTH} {_verdict(growth <= MOST_GROWTH)}"
        yield f"{label:40}{small / few:16,.2f}{large / many:16,.2f}{growth:16.2f}  {verdict}"


def _verdict(met):
    return "met" if met else "MISSED"


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.7 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    marks = {}
    for at, (name, result) in enumerate(results.items()):
        low, ratio, high = ratios(result["ours"], result["base"])
        marks["unitybridge, with quartiles"] = axes.barh(at, ratio - 1, 0.6, 1, color="#5b9bd5")
        axes.plot([low, high], [at, at], color="#1f3f66", linewidth=1)
        beside = axes.get_yaxis_transform()
        axes.text(1.01, at, f"{ratio:.2f}x", va="center", fontweight="bold", transform=beside)
        if target := ROWS[name].target:
            [marks["target"]] = axes.plot(target, at, "|", color="#c0392b", ms=18, mew=2)
        if "echo" in result:
            limit = ratios(result["echo"], result["base"])[1]
            [marks["limit: grpcio echo"]] = axes.plot(limit, at, "o", color="#555", mfc="none")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_yticks(range(len(results)), [ROWS[name].label for name in results])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Steps per second, against the baseline")
    figure.suptitle("Against mlagents-envs, on a player that simulates nothing")
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
