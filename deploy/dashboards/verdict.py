"""A model's or segment's condition as one number. Higher is worse."""

VERDICTS = {
    8: ("Not reporting", "red"),
    7: ("Failing", "red"),
    6: ("Shifted, in doubt", "red"),
    5: ("Shifted", "red"),
    4: ("In doubt", "orange"),
    3: ("No data", "orange"),
    2: ("Too few rows", "yellow"),
    1: ("No baseline", "text"),
    0: ("At baseline", "green"),
}


def verdict(labels: str) -> str:
    def state(name: str) -> str:
        return f'model:prevalence_state:max{{{labels}, prevalence_state="{name}"}} == 1'

    def blind(name: str) -> str:
        return f"{state(name)} unless ignoring (prevalence_state) {state('ok')}"

    rows = f"model:prevalence_window_rows:sum{{{labels}}}"
    whole = f'model:prevalence_window_rows:sum{{{labels}, segment=""}}'
    shift = f"model:prevalence_shift_alert:max{{{labels}}}"
    misfit = f"model:prevalence_misfit_alert:max{{{labels}}}"
    conditions = (
        f"last_over_time({whole}[$__range]) unless {whole}",
        state("error"),
        f"{shift} == 1 and ignoring (class) {misfit} == 1",
        f"{shift} == 1",
        f"{misfit} == 1",
        blind("stale"),
        blind("too_few_rows"),
        f"{rows} unless ignoring (class) {shift}",
        rows,
    )
    return "\nor ".join(
        f"{code} * group without (class, prevalence_state) ({condition})"
        for code, condition in zip(VERDICTS, conditions, strict=True)
    )
