"""One namespace of one Kubernetes cluster: its credentials, requests and refusals.

kr8s is not used. It leaves a kubeconfig's private key in a temporary file, takes the namespace of
the current context whichever is chosen, and does not renew OIDC tokens.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from joinbench.clusters.kubernetes.permissions import GROUPS, Permission
from joinbench.clusters.kubernetes.pods import Json
from joinbench.common.errors import JoinbenchError

REPLY_S = 15.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiRefused(JoinbenchError):
    """The request was understood, and trying again will not help."""


class NotFound(ApiRefused):
    """Also raised for the operator's kinds, if it is not installed."""


class Api:
    """Making one reads the credentials, and sends nothing."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        files = os.environ.get("KUBECONFIG") or "~/.kube/config"
        has_file = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep))
        self.in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (has_file or context)
        self.configuration = client.Configuration()
        self.context = context
        try:
            if self.in_pod:
                config.load_incluster_config(self.configuration)
                self.namespace = namespace or _OWN_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(files, context, self.configuration, persist_config=False)
                known, current = config.list_kube_config_contexts(files)
                chosen = next((each for each in known if each["name"] == context), current)
                self.context = chosen["name"]
                self.namespace = namespace or chosen["context"].get("namespace") or "default"
        except Exception as error:
            # The library does not check the file's shape, and YAML's errors may quote a token.
            why = error if isinstance(error, config.ConfigException | OSError) else "It is damaged."
            source = "this pod's service account" if self.in_pod else files
            raise JoinbenchError(
                f"No Kubernetes cluster could be read from {source}. {str(why).rstrip('.')}. "
                "Set KUBECONFIG, or cluster.kubernetes.context."
            ) from None
        self.configuration.retries = 1
        self.server: str = self.configuration.host
        self._client = client.ApiClient(self.configuration)

    def create(self, manifest: Json) -> Json:
        resource = next(name for name in GROUPS if name.startswith(manifest["kind"].lower()[:-1]))
        # By default a misspelt key is dropped in silence.
        return self._json("POST", self._path(resource), manifest, fieldValidation="Strict")

    def find(self, resource: str, labels: str = "", fields: str = "") -> list[Json]:
        with suppress(NotFound):
            query = {"labelSelector": labels, "fieldSelector": fields}
            return list(self._json("GET", self._path(resource), None, **query)["items"])
        return []

    def delete(self, resource: str, name: str) -> None:
        # A Job's default would leave what it owns.
        self._change("DELETE", resource, name, {"propagationPolicy": "Background"})

    def drop_metadata(self, resource: str, name: str, key: str) -> None:
        self._change("PATCH", resource, name, {"metadata": {key: None}})

    def log(self, pod: str, container: str, previous: bool) -> str:
        """The end of it, or nothing if it cannot be read."""
        with suppress(ApiRefused, ConnectionError):
            path = f"{self._path('pods')}/{pod}/log"
            query = {"container": container, "previous": previous, "tailLines": 500}
            return self._send("GET", path, None, query)
        return ""

    def may(self, permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        asked = {"namespace": self.namespace, "group": GROUPS[resource], "verb": permission.verb}
        asked |= {"resource": resource, "subresource": subresource}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        answer = self._json("POST", path, {"spec": {"resourceAttributes": asked}})
        return bool(answer["status"]["allowed"])

    def account(self) -> str:
        # Kubernetes tells only from 1.28 on.
        with suppress(ApiRefused):
            answer = self._json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
            return str(answer["status"]["userInfo"]["username"])
        return f"of context {self.context}" if self.context else "of this pod"

    def serves(self, resource: str) -> bool:
        with suppress(NotFound):
            self._send("GET", self._path(resource), None, {"limit": 1})
            return True
        return False

    def _change(self, method: str, resource: str, name: str, body: Json) -> None:
        with suppress(NotFound):
            self._json(method, f"{self._path(resource)}/{name}", body)

    def _path(self, resource: str) -> str:
        root = f"/apis/{GROUPS[resource]}" if GROUPS[resource] else "/api"
        return f"{root}/v1/namespaces/{self.namespace}/{resource}"

    def _json(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        return dict(json.loads(self._send(method, path, body, query)))

    def _send(self, method: str, path: str, body: Json | None, query: dict[str, Any]) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self._client.call_api(*request, _request_timeout=REPLY_S)
            text: str = response.read().decode(errors="replace")
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            why = getattr(error, "reason", error)
            raise ConnectionError(
                f"Kubernetes at {self.server} did not answer: {why}. "
                "Check that kubectl reaches it from here."
            ) from error
        if response.status < 400:
            return text
        with suppress(ValueError, LookupError, TypeError):
            text = json.loads(text)["message"]
        if response.status == 429 or response.status >= 500:
            raise ConnectionError(f"Kubernetes at {self.server} failed: {text[:500]}")
        if response.status == 401:
            raise ApiRefused("Kubernetes does not accept these credentials. Log in again.")
        kind_of_error = NotFound if response.status == 404 else ApiRefused
        raise kind_of_error(f"Kubernetes refused: {text[:2000]}")
