"""What `compare` advises on four published multi-site tables, which it reads unedited."""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

from benchmarks.markdown import markdown
from cgu_domainbed import compare

HEART_COLUMNS = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "Heart, in five grades": (
        "heart",
        {"target": "num", "domain": "file", "columns": HEART_COLUMNS.split(",")},
    ),
    "Beijing, by station": ("beijing", {"target": "PM2.5", "domain": "station"}),
    # motor_UPDRS is a part of the target.
    "Parkinson's, by patient": (
        "parkinsons/parkinsons_updrs.tsv",
        {"target": "total_UPDRS", "domain": "subject#", "ignore": ["motor_UPDRS"]},
    ),
    "Light tunnel, training sites": ("light_tunnel/train.csv", {"target": "Y", "domain": "E"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default="data")
    folder, rows = parser.parse_args().data_dir, [["Table", "CPU, s", "The advice"]]
    warnings.simplefilter("ignore")
    for name, (path, options) in TABLES.items():
        start = time.process_time()
        advice = compare(folder / path, jobs=1, verbose=False, **options).advice
        rows.append([name, f"{time.process_time() - start:.0f}", advice])
    print(markdown(rows))


if __name__ == "__main__":
    main()
