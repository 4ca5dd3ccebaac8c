FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY monitor monitor
RUN python -m venv /opt/prevalence-monitor \
    && /opt/prevalence-monitor/bin/pip install --no-cache-dir -c constraints.txt ".[kafka,redis]"

FROM python:3.11-slim
COPY --from=build /opt/prevalence-monitor /opt/prevalence-monitor
RUN useradd --uid 10001 --user-group --home-dir /var/lib/prevalence-monitor prevalence \
    && install -d -m 700 -o prevalence -g prevalence /var/lib/prevalence-monitor
ENV PATH=/opt/prevalence-monitor/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# `run --reference` keeps its state in the working directory.
WORKDIR /var/lib/prevalence-monitor
VOLUME /var/lib/prevalence-monitor
EXPOSE 19464
ENTRYPOINT ["prevalence-monitor"]
CMD ["run", "/etc/prevalence-monitor/config.yaml"]
