# Orthanc as the PACS, the node and PostgreSQL. Only Orthanc is published, and only on loopback.
#   CADNODE_DB_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# Then upload a chest CT at http://127.0.0.1:8042, or send it to ORTHANC on port 4242.
services:
  node:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      PGPASSWORD: ${CADNODE_DB_PASSWORD:?choose a database password}
    volumes:
      - ./compose-cadnode.toml:/etc/cadnode/cadnode.toml:ro
      - node:/var/lib/cadnode
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    depends_on:
      database:
        condition: service_healthy

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: cadnode
      POSTGRES_PASSWORD: ${CADNODE_DB_PASSWORD:?choose a database password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, cadnode]
      interval: 5s
    restart: unless-stopped

  orthanc:
    image: jodogne/orthanc-plugins:1.12.6
    environment:
      TCP_NODELAY: "1"
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042
    volumes:
      - ./compose-orthanc.json:/etc/orthanc/orthanc.json:ro
      - ./route-ct.lua:/etc/orthanc/route-ct.lua:ro
      - orthanc:/var/lib/orthanc/db
    restart: unless-stopped

volumes:
  node:
  database:
  orthanc:
