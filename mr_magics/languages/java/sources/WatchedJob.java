package mrmagics;

import java.io.IOException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.LocalJobRunner;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.CounterGroup;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitMetaInfo;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;

/** What is known of one submitted job. */
final class WatchedJob {
  final String output;
  private final LocalJobRunner runner;
  private final JobID id;
  private final Map<String, Object> facts = new HashMap<>();
  private final Map<String, String> classes = new LinkedHashMap<>();
  private final List<String> bypassed = new ArrayList<>();

  WatchedJob(LocalJobRunner runner, JobID id, String submitted) throws IOException {
    this.runner = runner;
    this.id = id;
    Path folder = new Path(submitted);
    JobConf conf = new JobConf(new Path(folder, "job.xml"));
    TaskSplitMetaInfo[] splits =
        SplitMetaInfoReader.readSplitMetaInfo(id, FileSystem.getLocal(conf), conf, folder);
    output = conf.get("mapreduce.output.fileoutputformat.outputdir", "");
    noteClass(conf, "mapper", "mapreduce.job.map.class", "mapred.mapper.class");
    noteClass(conf, "combiner", "mapreduce.job.combine.class", "mapred.combiner.class");
    noteClass(conf, "reducer", "mapreduce.job.reduce.class", "mapred.reducer.class");
    facts.put("name", conf.getJobName());
    facts.put("inputs", Arrays.asList(FileInputFormat.getInputPaths(conf)));
    facts.put("output", output);
    facts.put("separator", conf.get("mapreduce.output.textoutputformat.separator", "\t"));
    facts.put("classes", classes);
    facts.put("bypassed", bypassed);
    facts.put("maps", splits.length);
    facts.put("reduces", conf.getNumReduceTasks());
    facts.put("size", Arrays.stream(splits).mapToLong(TaskSplitMetaInfo::getInputDataLength).sum());
  }

  boolean hasFailed() {
    return "FAILED".equals(String.valueOf(facts.get("state")));
  }

  Map<String, Object> state() {
    JobStatus status = runner.getJobStatus(id);
    facts.put("state", status.getState()); // first, so that a finished job has its final counters
    facts.put("map_share", status.getMapProgress());
    facts.put("reduce_share", status.getReduceProgress());
    List<Object> counts = new ArrayList<>();
    for (CounterGroup group : runner.getJobCounters(id)) {
      for (Counter counter : group) {
        counts.add(Arrays.asList(group.getDisplayName(), counter.getDisplayName(), counter.getValue()));
      }
    }
    facts.put("counts", counts);
    return facts;
  }

  private void noteClass(JobConf conf, String role, String newProperty, String oldProperty) {
    String name = conf.get(newProperty, conf.get(oldProperty));
    if (name == null) {
      return;
    }
    classes.put(role, name.replaceFirst(".*[.$]", ""));
    Class<?> type = conf.getClassByNameOrNull(name);
    if (type != null && overridesNothing(type, role.equals("mapper") ? "map" : "reduce")) {
      bypassed.add(role);
    }
  }

  /** Whether it has a method of this name, while Hadoop will call the one that passes records through. */
  private static boolean overridesNothing(Class<?> type, String name) {
    Class<?> base = name.equals("map") ? Mapper.class : Reducer.class;
    List<Class<?>> called = name.equals("map")
        ? Arrays.asList(Object.class, Object.class, Mapper.Context.class)
        : Arrays.asList(Object.class, Iterable.class, Reducer.Context.class);
    boolean named = false;
    for (Class<?> own = type; own != base && base.isAssignableFrom(own); own = own.getSuperclass()) {
      for (Method method : own.getDeclaredMethods()) {
        boolean same = method.getName().equals(name);
        if (method.getName().equals("run") || same && called.equals(Arrays.asList(method.getParameterTypes()))) {
          return false;
        }
        named |= method.getName().equalsIgnoreCase(name);
      }
    }
    return named;
  }
}
