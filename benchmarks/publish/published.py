"""Published figures, by our table and row. None of them was measured here."""

# Each table's column heading, and its cells.
PUBLISHED: dict[str, tuple[str, dict[str, str]]] = {
    "cmnist": ("Published, held-out", {"ERM": "17.1", "IRM": "66.9", "Paper recipe": "70.5 to 74.1"}),
    "colored-mnist": ("Published, best of DomainBed's 14 methods", {"CGUBayes": "10.5"}),
    "cmnist-mao": (
        "Published in-domain, held-out",
        {"ERM": "99.6, 12.3", "IRM": "98.4, 19.9", "CMBRLJoint, paper recipe": "96.3, 61.8"},
    ),
    "baselines-cmnist": (
        "Published in-domain, held-out",
        {
            "IRMGame, fixed": "59.6, 63.2",
            "IRMGame, learnt": "48.0, 66.5",
            "GreyOracle": "73.5, 73.0",
        },
    ),
    "baselines-cmnist-why": (
        "Published in-domain, held-out",
        {
            "IRMGame, learnt, its authors' rate and batch": "48.0, 66.5",
            "IRM, its authors' settings": "70.8, 66.9",
            "GreyOracle, its authors' weight decay": "73.5, 73.0",
        },
    ),
    "baselines-cmnist-mao": ("Published in-domain, held-out", {"CTrans": "82.9, 51.4"}),
    "baselines-cmnist-mao-why": (
        "Published in-domain, held-out",
        {"CTrans, wider VAE trained longer": "82.9, 51.4"},
    ),
    "pacs-small": (
        "Published, with ResNet-50",
        {"ERM": "85.5", "CORAL": "86.2", "CGUBayes": "89.0", "CGUBayesPlusPlus": "90.5"},
    ),
    "blt-synthetic": ("Published, real BLT", {"ERM": "76.4", "CGUBayes": "54.2"}),
    "departures": ("Published, held-out", {'`recipe="paper"`': "70.5 to 74.1"}),
    "graphs": (
        "Published, in the same order",
        {
            "L = 3": "–, 63.8, 63.3",
            "L = 5": "–, 65.1, 67.7",
            "L = 10": "55.8 (L not stated), 66.5, 70.5",
            "L = 15": "–, 66.5, 69.5",
        },
    ),
    "table-8": (
        "Published held-out (latents)",
        {
            "`mc3`": "21.7 (15)",
            "`dibs`": "69.5 (6)",
            "`bcd_nets`": "58.5 (3)",
            "`bayesdag`": "60.8 (11)",
            "`dag_gflownet`": "74.1 (10)",
        },
    ),
    "members": (
        "Published: equal, weighted",
        {"Digits, paper recipe": "55.7, 74.2", "PACS": "87.2, 90.5, with ResNet-50"},
    ),
    "time": (
        "Published GPU minutes: iVAE, blankets, heads",
        {"CGU-Bayes, paper recipe": "21, 18, 15", "CMBRL": "21, 10, 11"},
    ),
    "joint-departures": ("Published in-domain, held-out", {'`recipe="paper"`': "96.3, 61.8"}),
    "groups": (
        "Published in-domain, held-out",
        {
            "parents": "91.8, 37.0",
            "children": "58.7, 43.0",
            "spouses": "46.9, 27.3",
            "parents, children": "93.1, 48.8",
            "parents, spouses": "92.2, 32.5",
            "children, spouses": "78.3, 45.4",
            "parents, children, spouses": "96.3, 61.8",
        },
    ),
}
