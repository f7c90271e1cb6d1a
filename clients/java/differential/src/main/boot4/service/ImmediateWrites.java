package service;

import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/**
 * On Boot 4, stock sends its puts and evictions in the background, so that even one thread may or
 * may not read its own write. This makes it wait for them, as on Boot 3, to have something steady
 * to compare with.
 */
@Configuration
@Profile("stock")
class ImmediateWrites {
  @Bean
  BuilderCustomizer immediateWriter(RedisConnectionFactory factory) {
    return builder ->
        builder.cacheWriter(RedisCacheWriter.create(factory, writer -> writer.immediateWrites()));
  }
}
