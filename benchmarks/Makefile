# Makes each record that results/records lacks, and resumes if it was stopped. From the project's root:
#
#     make -f benchmarks/Makefile -j 2 RELEASE=../checkout-of-c8acfeb
#
# It needs a linked DomainBed, and the files of results/README.md in data/.
export OMP_NUM_THREADS = 1
export MKL_NUM_THREADS = 1
export OPENBLAS_NUM_THREADS = 1
R := results/records

SWEEPS := cmnist table-7 table-8 figure-6 colored-mnist cmnist-mao \
	baselines-cmnist baselines-cmnist-why baselines-cmnist-mao baselines-cmnist-mao-why \
	blt-synthetic yale-b style-shortcut office31 pacs-small
LINES := studies demo suite adaptation planted grad-cam yale-b-trees
TABLES := false_cuts subjects scarce samplers cost real_sites loader reading

all: $(SWEEPS:%=$R/%.jsonl.gz) $(LINES:%=$R/%.jsonl) $(TABLES:%=$R/%.md)

$R/%.jsonl.gz:
	python -m cgu_domainbed sweep sweeps/$(subst baselines-,baselines/,$*).toml --output-dir runs/$* --jobs 1
	python -m cgu_domainbed report runs/$* --brief --export $@

$R/office31.jsonl.gz: export CGU_DATASETS = $(CURDIR)/sweeps/datasets/Office31.toml
$R/style-shortcut.jsonl.gz: export CGU_DATASETS = $(CURDIR)/sweeps/datasets/StyleShortcut.toml
$R/style-shortcut.jsonl.gz: | data/StyleShortcut

data/StyleShortcut:
	python -m benchmarks.photos.style_shortcut data

# These add to a file under runs/.
$R/%.jsonl:
	python -m benchmarks.$* $(OPTIONS_$*)
	cp runs/$*.jsonl $@

OPTIONS_studies := --seeds 501
$R/adaptation.jsonl: | $R/suite.jsonl # It takes the suite's models.

# These print their record.
define printed
	mkdir -p runs
	python -m benchmarks.$1 > runs/$(@F)
	mv runs/$(@F) $@
endef

$R/grad-cam.jsonl: | $R/pacs-small.jsonl.gz
	$(call printed,photos.grad_cam data runs/pacs-small/*/model.pkl)

$R/yale-b-trees.jsonl:
	$(call printed,photos.light_trees data)

$R/loader.md:
	$(call printed,photos.loader data)

# It is timed by the clock, on all cores, so it runs alone.
$R/reading.md: export OMP_NUM_THREADS =
$R/reading.md: | $(SWEEPS:%=$R/%.jsonl.gz) $(LINES:%=$R/%.jsonl)
	$(call printed,reading --against $(RELEASE))

$R/%.md:
	$(call printed,$*)
