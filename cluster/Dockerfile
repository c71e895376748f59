# The image of kuberay_job.yaml. From the repository's root: docker build -f cluster/Dockerfile -t YOUR_IMAGE .
FROM rayproject/ray:2.61.0-py311-gpu
WORKDIR /home/ray/rayca
COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE ./
COPY --chown=ray rayca rayca
COPY --chown=ray tune_configs tune_configs
RUN pip install --no-cache-dir --constraint constraints.txt .
