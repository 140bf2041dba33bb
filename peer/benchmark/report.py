"""The table of results, printed a row at a time."""


class Report:
    def __init__(self) -> None:
        self.missed = 0
        self.row("Measure", "modelcut", "Peer", "Peer / modelcut", "Goal")
        self.row("---", "---:", "---:", "---:", "---")

    def row(self, *cells: str) -> None:
        print("| " + " | ".join(cells) + " |", flush=True)

    def cost(self, name: str, ours: float, peer: float, goal: float | None = None) -> None:
        """A figure of which less is better. The goal is the least ratio of the peer's to ours."""
        verdict = "" if goal is None else self.judge(f"{goal:.3g}x", peer / ours >= goal)
        self.row(name, figure(ours), figure(peer), f"{figure(peer / ours)}x", verdict)

    def judge(self, goal: str, met: bool) -> str:
        self.missed += not met
        return f"{goal}, {'met' if met else '**missed**'}"

    def finish(self) -> int:
        """The exit status."""
        print(f"\nGoals missed: {self.missed}")
        return int(self.missed > 0)


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
