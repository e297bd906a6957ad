using UnityBridge;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>
/// Each begin puts a wall somewhere else. The agent sees that distance, and what a 3D and a 2D ray measure.
/// --by hooks, agent or arena says whose begin it is. With --old destroy or hide, each begin makes a new wall, and the
/// old one is destroyed, or is deactivated and then destroyed.
/// </summary>
sealed class Walls : Game
{
    static GameObject s_Wall;

    public override bool HasPackage => true;

    public static void Observe(VectorSensor sensor)
    {
        sensor.AddObservation(s_Wall.transform.position.x - 0.5f);
        sensor.AddObservation(Physics.Raycast(Vector3.zero, Vector3.right, out var hit) ? hit.distance : -1f);
        sensor.AddObservation(Physics2D.Raycast(Vector2.zero, Vector2.right).distance);
    }

    public override void Build(Vector3 place)
    {
        s_Wall = NewWall();
        if (Argument("--by") == "hooks")
        {
            AddAgent<PlainViewer>("Viewer", place, observations: 3, period: 1,
                agent => agent.gameObject.AddComponent<EpisodeHooks>().Beginning.AddListener(Place));
            return;
        }
        AddAgent<EpisodeViewer>("Viewer", place, observations: 3, period: 0, agent =>
        {
            if (Argument("--by") == "arena")
            {
                var arena = new GameObject("Arena").AddComponent<EpisodeArena>();
                arena.Beginning.AddListener(Place);
                agent.transform.SetParent(arena.transform);
            }
        });
    }

    public static void Place(Episode episode)
    {
        if (Argument("--old") != null)
        {
            s_Wall.SetActive(Argument("--old") != "hide");
            Object.Destroy(s_Wall);
            s_Wall = NewWall();
        }
        s_Wall.transform.position = Vector3.right * (2 + episode.Index);
    }

    static GameObject NewWall()
    {
        var wall = GameObject.CreatePrimitive(PrimitiveType.Cube);
        new GameObject("Flat").AddComponent<BoxCollider2D>().transform.SetParent(wall.transform);
        return wall;
    }
}

sealed class PlainViewer : Agent
{
    public override void CollectObservations(VectorSensor sensor) => Walls.Observe(sensor);

    // After the physics step, so that none comes between the begin and its first observation.
    void Update()
    {
        if (StepCount > 0)
        {
            EndEpisode();
        }
    }
}

sealed class EpisodeViewer : EpisodeAgent
{
    public override void OnActionReceived(ActionBuffers actions) => EndEpisode();

    protected override void CollectEpisodeObservations(VectorSensor sensor) => Walls.Observe(sensor);

    protected override void OnEpisodeStart(Episode episode)
    {
        if (transform.parent == null)
        {
            Walls.Place(episode);
        }
    }
}
