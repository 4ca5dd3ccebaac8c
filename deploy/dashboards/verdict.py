"""A model's or segment's condition as one number. Higher is worse."""

VERDICTS = {
    13: ("Not reporting", "red"),
    12: ("Failing", "red"),
    11: ("Unusual, in doubt", "red"),
    10: ("Unusual", "red"),
    9: ("Shifted, in doubt", "orange"),
    8: ("Shifted", "orange"),
    7: ("Misfit", "orange"),
    6: ("No data", "orange"),
    5: ("Too few rows", "yellow"),
    4: ("Watching", "text"),
    3: ("In doubt", "text"),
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
    doubt = f"model:prevalence_in_doubt:group{{{labels}}}"

    def above(first: str, second: str) -> str:
        return " > ".join(f"model:prevalence_{n}_ratio:mean{{{labels}}}" for n in (first, second))

    conditions = (
        f"last_over_time({whole}[$__range]) unless {whole}",
        state("error"),
        f"{unusual} == 1 and ignoring (class) {doubt}",
        f"{unusual} == 1",
        f"{shift} == 1 and ignoring (class) {doubt}",
        f"{shift} == 1",
        f"{misfit} == 1",
        blind("stale"),
        blind("too_few_rows"),
        f"{above('estimate', 'usual_upper')} and {above('lower', 'usual')}"
        f" or {above('usual_lower', 'estimate')} and {above('usual', 'upper')}",
        doubt,
        f"{learning} unless ignoring (class) {shift}",
        learning,
        rows,
    )
    return "\nor ".join(
        f"{code} * group without (class, prevalence_state) ({condition})"
        for code, condition in zip(VERDICTS, conditions, strict=True)
    )


def expected_accuracy(labels: str) -> str:
    """It rests on the estimate, so it is left out while that is in doubt."""
    accuracy = f"model:prevalence_expected_accuracy_ratio:mean{{{labels}}}"
    return f"{accuracy} unless model:prevalence_in_doubt:group{{{labels}}}"
