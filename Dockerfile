FROM python:3.14-slim AS build
RUN python -m venv /opt/refdesk
COPY . /source
RUN /opt/refdesk/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[otel,s3]'

FROM python:3.14-slim
COPY --from=build /opt/refdesk /opt/refdesk
RUN useradd --uid 10001 --create-home --home-dir /var/lib/refdesk refdesk
ENV PATH=/opt/refdesk/bin:$PATH REFDESK_HOME=/var/lib/refdesk PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/refdesk
EXPOSE 8000
ENTRYPOINT ["refdesk"]
CMD ["serve", "--bind", "0.0.0.0:8000"]
