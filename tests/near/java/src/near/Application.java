package near;

import io.cacheaside.Cacheaside;
import io.cacheaside.spring.CacheasideAutoConfiguration;
import io.cacheaside.spring.CacheasideCacheManager;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.util.List;
import java.util.Set;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/** A Spring application that runs a {@link Worker} until its stdin closes. */
@EnableCaching
@Import(Annotated.class)
@ImportAutoConfiguration(CacheasideAutoConfiguration.class)
public class Application {
  public static void main(String[] args) throws IOException {
    var builder =
        new SpringApplicationBuilder(Application.class)
            .web(WebApplicationType.NONE)
            .properties("spring.main.banner-mode=off", "cacheaside.hold=2s");
    Worker.FAMILIES.forEach(
        family -> builder.properties("cacheaside.caches." + family + ".near=${near}"));
    try {
      var context = builder.run(args);
      Environment options = context.getEnvironment();
      new Worker(
              context.getBean(Cacheaside.class),
              context.getBean(Annotated.class),
              new Board(options.getProperty("board"), options.getProperty("column", int.class)),
              new PrintStream(new FileOutputStream(options.getProperty("reports"), true), true))
          .start(
              options.getProperty("near", boolean.class), options.getProperty("seed", long.class));
      System.in.read();
    } catch (RuntimeException e) {
      e.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(0);
    }
  }

  /** Text, so that Python can read the same entries. */
  @Bean
  RedisCacheConfiguration text() {
    return RedisCacheConfiguration.defaultCacheConfig()
        .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
  }

  @Bean
  CacheasideCacheManager.Customizer tags() {
    return (name, region) ->
        Set.of("row", "derived").contains(name) ? region.tagsOf(Worker::tagsOf) : region;
  }

  @Bean
  CacheResolver family(CacheManager manager) {
    return call -> List.of(manager.getCache((String) call.getArgs()[0]));
  }

  @Bean
  public RedisConnectionFactory factory(Environment options) {
    String host = options.getProperty("host");
    int port = options.getProperty("port", int.class);
    String user = options.getProperty("user");
    String topology = options.getProperty("topology");
    String library = options.getProperty("library");
    if ("redisson".equals(library)) {
      return redisson(topology, "redis://" + host + ":" + port, user);
    }
    RedisConfiguration.WithAuthentication servers =
        switch (topology) {
          case "cluster" -> new RedisClusterConfiguration().clusterNode(host, port);
          case "sentinel" -> new RedisSentinelConfiguration().master("main").sentinel(host, port);
          default -> new RedisStandaloneConfiguration(host, port);
        };
    servers.setUsername(user);
    servers.setPassword(user);
    if ("lettuce".equals(library)) {
      return new LettuceConnectionFactory((RedisConfiguration) servers);
    }
    return switch (topology) {
      case "cluster" -> new JedisConnectionFactory((RedisClusterConfiguration) servers);
      case "sentinel" -> new JedisConnectionFactory((RedisSentinelConfiguration) servers);
      default -> new JedisConnectionFactory((RedisStandaloneConfiguration) servers);
    };
  }

  private static RedisConnectionFactory redisson(String topology, String url, String user) {
    Config config = new Config().setNettyThreads(2).setThreads(2).setLazyInitialization(true);
    BaseConfig<?> servers =
        switch (topology) {
          case "cluster" -> config.useClusterServers().addNodeAddress(url);
          case "sentinel" ->
              config
                  .useSentinelServers()
                  .addSentinelAddress(url)
                  .setMasterName("main")
                  .setCheckSentinelsList(false);
          default -> config.useSingleServer().setAddress(url);
        };
    servers.setUsername(user);
    servers.setPassword(user);
    return new RedissonConnectionFactory(config);
  }
}
