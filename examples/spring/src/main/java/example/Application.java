package example;

import io.cacheaside.BufferWorker;
import io.cacheaside.FilterKeeper;
import io.cacheaside.spring.CacheasideCacheManager;
import java.util.List;
import javax.sql.DataSource;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;

/** A project dashboard and a shop lookup, cached with cacheaside. */
@SpringBootApplication
@EnableCaching
public class Application {
  public static void main(String[] args) {
    SpringApplication.run(Application.class, args);
  }

  @Bean
  FilterKeeper shopFilter(Shops shops) {
    return shops.keepFilter();
  }

  @Bean
  BufferWorker viewWorker(Visits visits, DataSource dataSource, CacheasideCacheManager caches) {
    return visits.worker(dataSource).invalidates(shop -> List.of(caches.key("views", shop)));
  }
}
