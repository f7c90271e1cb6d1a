package differential;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Requests to one running service. */
final class Http {
  private static final HttpClient CLIENT =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  private final String base;

  Http(String port) {
    base = "http://" + Processes.HOST + ":" + port;
  }

  String get(String path, Object... arguments) {
    return send("GET", path.formatted(arguments));
  }

  String post(String path, Object... arguments) {
    return send("POST", path.formatted(arguments));
  }

  String delete(String path) {
    return send("DELETE", path);
  }

  /** The body of a success. Of anything else, the status, such as "HTTP 404". */
  private String send(String method, String path) {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(base + path))
            .method(method, HttpRequest.BodyPublishers.noBody())
            .timeout(Threads.DEADLINE)
            .build();
    try {
      HttpResponse<String> response = CLIENT.send(request, HttpResponse.BodyHandlers.ofString());
      return response.statusCode() < 300 ? response.body() : "HTTP " + response.statusCode();
    } catch (IOException | InterruptedException e) {
      throw new AssertionError(method + " " + path + " got no answer", e);
    }
  }
}
