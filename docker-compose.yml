# Three brokers, and each service in containers of its own. docs/cluster.md says how to use it.
name: crewbus

x-crewbus: &crewbus
  image: crewbus:local
  pull_policy: never
  init: true

x-broker: &broker
  <<: *crewbus
  restart: unless-stopped
  depends_on:
    setup: { condition: service_completed_successfully }

x-broker-health: &broker-health
  interval: 5s
  start_period: 30s

x-service: &service
  <<: *crewbus
  restart: unless-stopped
  environment:
    CREWBUS_URL: tls://nats-1:4766,tls://nats-2:4766,tls://nats-3:4766
    CREWBUS_CA: /srv/crewbus/config/ca.pem
    CREWBUS_SERVICE_CREDS: /srv/crewbus/config/service-creds.json
  volumes: ["config:/srv/crewbus/config:ro", "home:/srv/crewbus/home"]
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }
  healthcheck:
    test: [CMD, crewbus, services, --here]
    interval: 10s
    start_period: 60s
  deploy: { replicas: 2 }

services:
  # Makes the password, the keys and the certificates on the first start, and keeps them after that.
  setup:
    <<: *crewbus
    build: .
    command: [broker-config, /srv/crewbus/config, --store, /srv/crewbus/data, --node, nats-1, --node, nats-2, --node, nats-3]
    volumes: ["config:/srv/crewbus/config"]

  nats-1:
    <<: *broker
    command: [broker, /srv/crewbus/config/nats-1.conf]
    volumes: ["config:/srv/crewbus/config:ro", "nats-1:/srv/crewbus/data"]
    ports: ["127.0.0.1:4766:4766"]
    healthcheck: { <<: *broker-health, test: [CMD, bash, -c, "exec 3<>/dev/tcp/nats-1/4766"] }

  nats-2:
    <<: *broker
    command: [broker, /srv/crewbus/config/nats-2.conf]
    volumes: ["config:/srv/crewbus/config:ro", "nats-2:/srv/crewbus/data"]
    ports: ["127.0.0.1:4776:4766"]
    healthcheck: { <<: *broker-health, test: [CMD, bash, -c, "exec 3<>/dev/tcp/nats-2/4766"] }

  nats-3:
    <<: *broker
    command: [broker, /srv/crewbus/config/nats-3.conf]
    volumes: ["config:/srv/crewbus/config:ro", "nats-3:/srv/crewbus/data"]
    ports: ["127.0.0.1:4786:4766"]
    healthcheck: { <<: *broker-health, test: [CMD, bash, -c, "exec 3<>/dev/tcp/nats-3/4766"] }

  access: { <<: *service, command: [serve, access] }
  registry: { <<: *service, command: [serve, registry] }
  lease: { <<: *service, command: [serve, lease] }
  delegation: { <<: *service, command: [serve, delegation] }
  mail: { <<: *service, command: [serve, mail] }
  escalation: { <<: *service, command: [serve, escalation] }
  status: { <<: *service, command: [serve, status] }
  memory: { <<: *service, command: [serve, memory] }
  usage: { <<: *service, command: [serve, usage] }
  tools: { <<: *service, command: [serve, tools] }
  invoker: { <<: *service, command: [serve, invoker] }
  artifacts: { <<: *service, command: [serve, artifacts] }
  prompts: { <<: *service, command: [serve, prompts] }
  eval: { <<: *service, command: [serve, eval] }
  conversation: { <<: *service, command: [serve, conversation] }
  a2a: { <<: *service, command: [serve, a2a] }
  ofp: { <<: *service, command: [serve, ofp] }
  runner: { <<: *service, command: [serve, runner] }
  ledger: { <<: *service, command: [serve, ledger] }
  gateway:
    <<: *service
    command: [serve, gateway, --host, 0.0.0.0, --tls-cert, /srv/crewbus/config/server.pem, --tls-key, /srv/crewbus/config/server.pem]
    ports: ["127.0.0.1:4767-4769:4767"]

volumes:
  config:
  home:
  nats-1:
  nats-2:
  nats-3:
