"""Stands in for a pager: prints what Alertmanager sends. Usage: pager.py HOST PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Pager(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        notification = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for alert in notification["alerts"]:
            text = alert["annotations"]
            if alert["status"] == "firing":
                print(f"FIRING: {text['summary']}\n{text['description']}", flush=True)
            else:
                print(f"RESOLVED: {alert['labels']['alertname']}", flush=True)
        self.send_response_only(200)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer((sys.argv[1], int(sys.argv[2])), Pager).serve_forever()
