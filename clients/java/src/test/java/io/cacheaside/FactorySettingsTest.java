package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.SslOptions;
import io.lettuce.core.resource.EpollProvider;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSocketConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** What a factory says about reaching the server is honoured, or refused at the start. */
class FactorySettingsTest extends LinkFixture {
  @TempDir Path directory;

  @Test
  void lettuceUsesAUnixSocket() {
    assumeTrue(EpollProvider.isAvailable());
    String path = directory.resolve("socket").toString();
    Server server = own(Server.standalone("--unixsocket", path));
    awaitWritesAt(
        server,
        link(Library.LETTUCE.factory(new RedisSocketConfiguration(path)), Setup.PATIENT),
        "");
  }

  @Test
  void eachLibraryUsesItsTlsSettings() throws Exception {
    String request =
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert";
    assertThat(
            new ProcessBuilder(request.split(" ")).directory(directory.toFile()).start().waitFor())
        .isZero();
    int port = Server.freePort();
    Server server =
        own(
            Server.standalone(
                "--tls-port",
                "" + port,
                "--tls-auth-clients",
                "no",
                "--tls-cert-file",
                directory + "/cert",
                "--tls-key-file",
                directory + "/key"));
    TrustManagerFactory trust = trust(directory.resolve("cert"));
    var address = new RedisStandaloneConfiguration(Server.HOST, port);

    var options =
        ClientOptions.builder().sslOptions(SslOptions.builder().trustManager(trust).build());
    var lettuce = LettuceClientConfiguration.builder().clientOptions(options.build()).useSsl();
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    var jedis =
        JedisClientConfiguration.builder().useSsl().sslSocketFactory(context.getSocketFactory());
    Config redisson = new Config().setLazyInitialization(true);
    redisson
        .useSingleServer()
        .setAddress("rediss://" + Server.HOST + ":" + port)
        .setSslTrustManagerFactory(trust);
    for (RedisConnectionFactory factory :
        List.<RedisConnectionFactory>of(
            new LettuceConnectionFactory(address, lettuce.build()),
            new JedisConnectionFactory(address, jedis.build()),
            new RedissonConnectionFactory(redisson))) {
      awaitWritesAt(server, link(Library.started(factory), Setup.PATIENT), "");
    }

    var untrusting =
        new LettuceConnectionFactory(
            address, LettuceClientConfiguration.builder().useSsl().build());
    assertThatThrownBy(link(Library.started(untrusting), Setup.PATIENT)::check)
        .hasMessageContaining("certif");
  }

  private static TrustManagerFactory trust(Path certificate) throws Exception {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (var in = Files.newInputStream(certificate)) {
      store.setCertificateEntry(
          "redis", CertificateFactory.getInstance("X.509").generateCertificate(in));
    }
    var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(store);
    return trust;
  }

  @Test
  void anUnknownFactoryIsRefusedByName() {
    Object unknown =
        java.lang.reflect.Proxy.newProxyInstance(
            getClass().getClassLoader(),
            new Class<?>[] {RedisConnectionFactory.class},
            (proxy, method, args) -> null);
    assertThatThrownBy(() -> Cacheaside.create((RedisConnectionFactory) unknown))
        .hasMessageContaining("Lettuce, Jedis or Redisson")
        .hasMessageContaining(unknown.getClass().getName());
  }
}
