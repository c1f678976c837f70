# A broker and a database for the tests, in place of the private ones that they would start:
#
#   docker compose -f etc/compose.yaml up --wait
#   export SCHEDSVC_TEST_RABBITMQ=rabbit://lab:lab@127.0.0.1:5673/
#   export SCHEDSVC_TEST_RABBITMQ_API=http://127.0.0.1:15673
#   export SCHEDSVC_TEST_MARIADB=mysql+pymysql://root:lab@127.0.0.1:3307/
name: schedsvc-tests

services:
  rabbitmq:
    image: rabbitmq:3.13-management
    environment:
      RABBITMQ_DEFAULT_USER: lab
      RABBITMQ_DEFAULT_PASS: lab
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    healthcheck:
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      retries: 24

  mariadb:
    image: mariadb:10.11
    command: [--max-connections=500, --innodb-flush-log-at-trx-commit=2]
    environment:
      MARIADB_ROOT_PASSWORD: lab
    ports: ["127.0.0.1:3307:3306"]
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 5s
      retries: 24
