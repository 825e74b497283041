"""The proxy of an HTTPS fleet. Flower serves control, with no login, on the same port as the devices' API."""

from fedsense.fleet.plan import FleetPlan

FLEET_PREFIX = "/v1/fleet/"


def nginx_config(plan: FleetPlan) -> str:
    """Return a whole configuration for an nginx of its own, which needs no root."""
    listen = f"[{plan.listen_host}]" if ":" in plan.listen_host else plan.listen_host
    temporary = "\n".join(
        f"    {kind}_temp_path proxy;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    return f"""# Devices reach only {FLEET_PREFIX}. The SuperLink's other paths can start runs.
daemon off;
pid nginx.pid;
error_log stderr;
worker_rlimit_nofile 32768;
events {{ worker_connections 16384; }}

http {{
    access_log off;
    server_tokens off;
{temporary}

    upstream superlink {{
        server {plan.control_address};
        keepalive 32;
        keepalive_timeout 2s;  # shorter than the SuperLink's
    }}

    server {{
        listen {listen}:{plan.port} ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.key;
        ssl_protocols TLSv1.2 TLSv1.3;

        location {FLEET_PREFIX} {{
            # With a path here, nginx passes on the path that it matched, and not the one that was sent.
            proxy_pass https://superlink{FLEET_PREFIX};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate ca.crt;
            proxy_ssl_name localhost;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_request_buffering off;
            client_max_body_size 64m;
        }}
        location / {{ return 404; }}
    }}
}}
"""
