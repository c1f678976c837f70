# The standalone scheduler and the commands, with no OpenStack. In the repository's root:
#
#   buildah build -f etc/container/standalone.Containerfile -t schedsvc .
#   podman run -v ./standalone.conf:/etc/schedsvc/schedsvc.conf:ro schedsvc
ARG BASE=python:3.13-slim
FROM ${BASE} AS build
ARG EXTRAS=console,postgresql
ARG PIP_OPTIONS=
COPY . /tmp/source
RUN python3 -m venv /opt/schedsvc \
    && /opt/schedsvc/bin/pip install --no-cache-dir ${PIP_OPTIONS} "/tmp/source[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/schedsvc /opt/schedsvc
RUN useradd --system --uid 990 --user-group --create-home --home-dir /var/lib/schedsvc schedsvc
ENV PATH=/opt/schedsvc/bin:${PATH}
USER 990:990
WORKDIR /var/lib/schedsvc
ENTRYPOINT ["schedsvc"]
CMD ["serve"]
