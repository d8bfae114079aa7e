"""Each claim of the two papers beside our measurement. The measured figures are cells of the other tables.

The published figures and the verdicts are written here, so read the verdicts again when the records change.
"""

from benchmarks.publish.headline import Lookup

HEADINGS = ["Claim", "Published", "Measured here", "Does it reproduce?"]
PAPER = '`recipe="paper"`'
EXPONENTIAL = "exp(−α·U_e)"


def cgu_bayes(cell: Lookup) -> list[list[str]]:
    def weighted(n_graphs: int, rule: str = EXPONENTIAL) -> str:
        return cell("graphs", f"L = {n_graphs}", rule)

    def averages(sweep: str, algorithm: str) -> str:
        return f"{cell(sweep, algorithm, 'Avg')} against ERM's {cell(sweep, 'ERM', 'Avg')}"

    def held_out(study: str, *rows: str) -> list[str]:
        return [cell(study, row, "Held-out") for row in rows]

    def on_pacs(algorithm: str) -> str:
        frozen = " against ERM's ".join(cell("suite-photos", "Mean", model) for model in (algorithm, "ERM"))
        return f"ResNet-18, fine-tuned at 64 pixels: {averages('pacs-small', algorithm)}. Frozen: {frozen}."

    def by_latents(recipe: str) -> str:
        return "{}, {} and {}".format(*(cell("latents", f"{count} latents", recipe) for count in (5, 16, 64)))

    def rejecting(row: str) -> str:
        columns = "All rows", "Less 5%", "Less 10%", "Less 15%"
        return "from {} to {}, {} and {}".format(*(cell("uncertainty", row, column) for column in columns))

    def mixed(row: str) -> str:
        return " against ".join(cell("members", row, rule) for rule in ("exp(−U_e)", "Equal weights"))

    gflownet, mc3 = held_out("samplers", "`dag_gflownet`", "`mc3`")
    mild, usual, sharp = held_out("alpha", *(f"α = {alpha}" for alpha in (0.1, 1, 5)))
    plain, identifiable = (
        cell("identifiability", row, "MCC, %") for row in ("Plain VAE", "iVAE, encoder sees x")
    )
    ten, one = (cell("time", row, "Prediction, µs a row") for row in ("CGU-Bayes", "CMBRL"))
    return [
        HEADINGS,
        [
            "It ignores the colour of the digits.",
            "70.5 to 74.1",
            f"{cell('departures', PAPER, 'Held-out')} as published, and "
            f"{cell('cmnist', 'CGUBayes', 'Held-out, last step')} with our departures",
            "**No.** It needs our departures.",
        ],
        [
            "Weighting the graphs by uncertainty helps (Table 7).",
            "55.8 without weights, 70.5 with",
            f"{weighted(10, 'No weights')} without, {weighted(10)} with",
            "**No**",
        ],
        [
            "Exponential weights beat inverse ones (Table 7).",
            "70.5 against 66.5",
            f"{weighted(10)} against {weighted(10, '1/U_e')}",
            "**No**",
        ],
        [
            "More graphs help (Table 7).",
            "63.3 with three, 70.5 with ten",
            f"{weighted(3)} with three, {weighted(10)} with ten",
            "**No**",
        ],
        [
            "α = 1 is a robust choice (C.6).",
            "No figure",
            f"{mild}, {usual} and {sharp} for α = 0.1, 1 and 5",
            "Yes, but only because α makes no difference.",
        ],
        [
            "DAG-GFlowNet is the best sampler (Table 8).",
            "74.1 against MC3's 21.7",
            f"{gflownet} against MC3's {mc3}",
            "**No.** Both follow the colour.",
        ],
        [
            "More latents help, with diminishing returns (Figure 6).",
            "A plot",
            f"For 5, 16 and 64 latents: {by_latents('As published')} as published, and "
            f"{by_latents('With our departures')} with our departures",
            "Only with our departures, and only up to 16.",
        ],
        [
            "Rejecting the most uncertain 5, 10 and 15% of the rows raises the accuracy each time.",
            "No figure, second-hand",
            f"Digits: {rejecting('Digits: Paper recipe')} as published, and {rejecting('Digits: CGUBayes')} "
            f"with our departures. PACS, with our departures: {rejecting('PACS: CGUBayes')}.",
            "Yes, by a point on the digits and five on PACS. There ERM gains about as much.",
        ],
        [
            "CGU-Bayes++ mixes in other methods, and its weights beat equal ones.",
            "Digits: 74.2 against 55.7. PACS: 90.5 against 87.2. Second-hand.",
            f"Digits: {mixed('Digits, paper recipe')} as published, and {mixed('Digits')} with our "
            f"departures. PACS, with our departures: {mixed('PACS')}.",
            "**No** on the digits. On PACS yes, by less, at a small size.",
        ],
        [
            "The iVAE's latents are more repeatable than a plain VAE's (Figure 5).",
            "A plot",
            f"An MCC of {identifiable} against {plain}",
            "Slightly, but both are low.",
        ],
        [
            "Ten heads cost little more than CMBRL's one (C.7).",
            "14 against 11 ms a row",
            f"{ten} against {one} µs a row on one core, with our departures",
            "Roughly. Ten take under twice as long.",
        ],
        [
            "It beats ERM on PACS (Table 5).",
            "89.0 against ERM's 83.5",
            on_pacs("CGUBayes"),
            "By less, at a small size and with our departures. We did not run the published size.",
        ],
        [
            "CGU-Bayes++ does better still on PACS (Table 5).",
            "90.5",
            on_pacs("CGUBayesPlusPlus"),
            "Slightly, and within the noise.",
        ],
        ["It beats ERM on VLCS and OfficeHome (Tables 5 and 6).", "82.5 and 69.5", "Not run", "Unknown"],
        [
            "It lowers the error on tissue, in the biaxial loading test.",
            "54.2 against ERM's 76.4, second-hand",
            f"{averages('blt-synthetic', 'CGUBayes')}, or {cell('blt-synthetic', 'ERM, our lr', 'Avg')} with "
            "our learning rate, on one **simulated** specimen, with 0.1.0",
            "Unknown. We could not obtain the real data.",
        ],
    ]


def cmbrl(cell: Lookup) -> list[list[str]]:
    def on_digits(row: str, column: str = "Held-out, selected") -> str:
        return cell("cmnist-mao", row, column)

    paper = "CMBRLJoint, paper recipe"
    pairs = ("parents, children", "parents, spouses", "children, spouses")
    best_pair = max(
        (cell("groups", pair, "Held-out") for pair in pairs), key=lambda text: float(text.split()[0])
    )
    blanket = cell("groups", "parents, children, spouses", "Held-out")
    one, two = (cell("components", count, "Held-out") for count in "12")
    ctrans = cell("baselines-cmnist-mao", "CTrans", "Held-out, selected")
    return [
        HEADINGS,
        [
            "It ignores the colour of the digits (Table 1).",
            "61.8 against ERM's 12.3",
            f"{on_digits(paper)} as published, and {on_digits('CMBRLJoint')} with our departures, "
            f"against ERM's {on_digits('ERM')}",
            "**No.** It needs our departures.",
        ],
        [
            "It stays accurate in the training domains (Table 1).",
            "96.3",
            f"{on_digits(paper, 'In-domain, last step')} as published",
            "Nearly",
        ],
        [
            "It beats CTrans (Table 1).",
            "61.8 against 51.4",
            f"{on_digits(paper)} as published, against {ctrans}",
            "**No.** It does only with our departures.",
        ],
        [
            "The whole blanket predicts better than any part (Table 3).",
            "61.8 against at most 48.8",
            f"{blanket} against {best_pair} for the best two groups, with our departures",
            "Barely",
        ],
        [
            "The prior needs at least two components (Figure 4).",
            "A plot",
            f"{one} with one and {two} with two, with our departures",
            "**No**",
        ],
        ["It beats ERM on PACS (Table 2).", "87.5 against 85.5", "Not run", "Unknown"],
        [
            "Its latents attend to the object (Figure 3).",
            "Grad-CAM pictures",
            f"For the blankets of `CGUBayes`, {cell('grad-cam', 'CGUBayes', 'Avg')}% of the heat lies on "
            f"the right one of four PACS pictures, against ERM's {cell('grad-cam', 'ERM', 'Avg')}%",
            "About as much as ERM's features do. We did not fine-tune `CMBRLJoint`.",
        ],
    ]
