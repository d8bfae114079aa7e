"""The names of a dataset's domains, which the host's records lack."""

from cgu_domainbed.reports.leaderboard.sweep import Job

_HOST_DOMAINS = {
    "ColoredMNIST": "+90% +80% -90%",
    "RotatedMNIST": "0 15 30 45 60 75",
    "VLCS": "C L S V",
    "PACS": "A C P S",
    "OfficeHome": "A C P R",
    "TerraIncognita": "L100 L38 L43 L46",
    "DomainNet": "clip info paint quick real sketch",
    "SVIRO": "aclass escape hilux i3 lexus tesla tiguan tucson x5 zoe",
    "WILDSCamelyon": " ".join(f"hospital_{index}" for index in range(5)),
    "WILDSFMoW": " ".join(f"region_{index}" for index in range(6)),
    "Spawrious": "Test SC_group_1 SC_group_2",
}


def domain_names(dataset: str, jobs: list[Job]) -> list[str]:
    """From the records of the plugin's datasets, else the host's known names, else env0, env1 and so on."""
    recorded = next((job.hparams["environments"] for job in jobs if "environments" in job.hparams), None)
    names = recorded or _HOST_DOMAINS.get("Spawrious" if "Spawrious" in dataset else dataset, "").split()
    scored = max(job.n_envs for job in jobs)
    count = scored or max(len(names), *(job.test_envs[-1] + 1 for job in jobs))
    return [str(name) for name in names] if len(names) == count else [f"env{env}" for env in range(count)]
