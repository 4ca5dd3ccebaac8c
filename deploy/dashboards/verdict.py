"""A model's or segment's condition as one number. Higher is worse."""

VERDICTS = {
    11: ("Not reporting", "red"),
    10: ("Failing", "red"),
    9: ("Unusual, in doubt", "red"),
    8: ("Unusual", "red"),
    7: ("Shifted, in doubt", "orange"),
    6: ("Shifted", "orange"),
    5: ("In doubt", "orange"),
    4: ("No data", "orange"),
    3: ("Too few rows", "yellow"),
    2: ("Learning, no baseline", "text"),
    1: ("Learning, at baseline", "green"),
    0: ("As usual", "green"),
}


def verdict(labels: str) -> str:
    def state(name: str) -> str:
        return f'model:prevalence_state:max{{{labels}, prevalence_state="{name}"}} == 1'

    def blind(name: str) -> str:
        return f"{state(name)} unless ignoring (prevalence_state) {state('ok')}"

    rows = f"model:prevalence_window_rows:sum{{{labels}}}"
    whole = f'model:prevalence_window_rows:sum{{{labels}, segment=""}}'
    unusual = f"model:prevalence_unusual_alert:max{{{labels}}}"
    learning = f"{rows} unless ignoring (class) {unusual}"
    shift = f"model:prevalence_shift_alert:max{{{labels}}}"
    misfit = f"model:prevalence_misfit_alert:max{{{labels}}}"
    conditions = (
        f"last_over_time({whole}[$__range]) unless {whole}",
        state("error"),
        f"{unusual} == 1 and ignoring (class) {misfit} == 1",
        f"{unusual} == 1",
        f"{shift} == 1 and ignoring (class) {misfit} == 1",
        f"{shift} == 1",
        f"{misfit} == 1",
        blind("stale"),
        blind("too_few_rows"),
        f"{learning} unless ignoring (class) {shift}",
        learning,
        rows,
    )
    return "\nor ".join(
        f"{code} * group without (class, prevalence_state) ({condition})"
        for code, condition in zip(VERDICTS, conditions, strict=True)
    )
