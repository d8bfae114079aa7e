from cgu_domainbed.reports.leaderboard.latex import escaped


def test_names_stay_text():
    assert escaped("[a]_b & 5% --x é α 中 Ж") == r"{[}a{]}\_b \& 5\% -{}-x é $\alpha$ (U+4E2D) (U+0416)"


def test_every_character_compiles_without_packages(tmp_path, pdflatex):
    body = "\n\n".join(escaped("".join(map(chr, range(start, start + 8)))) for start in range(0, 0x2300, 8))
    (tmp_path / "all.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    pdflatex("all.tex")
