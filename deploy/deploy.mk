IMAGE ?= localhost/koordlet:0.1.0
ENGINE ?= $(firstword $(shell command -v podman buildah docker))
LAB_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/koordlet-lab

.PHONY: image manifests e2e

# make image IMAGE=registry.example/koordlet:0.1.0 ARGS='--build-arg BASE_IMAGE=...'
image:
	$(or $(ENGINE),$(error install podman, buildah or docker)) build -f deploy/Containerfile -t $(IMAGE) $(ARGS) .

# After a change to the chart, the alerts or config/crd. Needs helm.
manifests:
	PATH="$$PATH:$(LAB_DIR)/k8s/bin" deploy/generate.sh
	deploy/monitoring/generate.sh

# make e2e MODE=v2-systemd ARGS='-k resize'; see docs/e2e.md.
e2e: $(INSTALLED)
	LAB_DIR="$(LAB_DIR)" $(BIN)/pytest -o addopts= --import-mode=importlib -v -ra --tb=short tests/e2e \
		$(addprefix --mode=,$(MODE)) $(ARGS)
