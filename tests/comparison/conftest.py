import pandas as pd
import pytest

from cgu_domainbed.data.simulated.tables import simulate_table


@pytest.fixture(scope="session")
def quick():
    """Settings under which a fit takes a fraction of a second, and still tests for shortcuts."""
    return {"steps": 5, "head_steps": 40, "head_width": 8, "sampler_effort": 0.01, "n_graphs": 2}


@pytest.fixture(scope="session")
def shortcut():
    """The shortcut is strong at a, weaker at b and c, and reversed at d."""
    table = simulate_table(0, [(2.5, 1.5, 0.5, -2)], n_domains=4, rows=250, n_causes=2, n_noise=1)
    frame = pd.DataFrame(table.x.round(3), columns=["cause1", "cause2", "marker", "noise"])
    frame["outcome"] = [("ill", "well")[label] for label in table.y]
    frame["site"] = ["abcd"[domain] for domain in table.domain]
    return frame
